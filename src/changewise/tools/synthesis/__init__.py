"""A labelled pair is made by pasting real change into a real pair of dates.

The stages follow KnowChange (arXiv 2608.24263), with real pixels in place of its trained
generators.

1. The plan takes a labelled square as the background, with both its dates and its own change. Its
   unchanged ground therefore differs by season, light and angle, as real ground does. `--planner`
   lets a vision-language model choose up to three kinds of change to add, and their places.
2. Each object is a cluster of changed pixels from a labelled square, with a margin that holds its
   shadow. It is turned, flipped and zoomed. It goes to free ground that resembles the ground on
   which it really stood.
3. The object takes on the light of its new place, and is blended into the second date. Some objects
   bring both their dates, as all removals and all classes do. Others are pasted at both dates and
   labelled unchanged, so that a seam does not show where the change is. `--inpainter` repaints the
   added change, and needs the `inpaint` extra and three bands.

Pairs are squares of `data.crop`, or of the images' usual side if that is less. Where a background
has no label, its first date stands in for its second.

With `--teacher RUN`, unlabelled training pairs are backgrounds too. That model labels them, and a
region that it is sure of stays as change. Where it is in doubt, the first date stands in for the
second, so that nothing has changed there. Change that it misses entirely is labelled unchanged. The
teacher must know the data's classes, and must not have seen a pair that the data holds back. That
is checked for the teacher's real pairs, and not for a synthetic set that it learned from.

There are three controls. `--method self_training` takes the unlabelled pairs with the teacher's
masks, sure or not, and pastes nothing. It repeats pairs if there are fewer than `--count`.
`--method random` places the objects on any free ground. `--method copy_paste` pastes them with hard
edges onto the first date of any training pair, labelled or not, and its dates are otherwise
identical.

The method has these limits:

- The pairs inherit the faults and the variety of the real labels. They show known objects on known
  ground, in new combinations.
- They keep their backgrounds' real change, so they have more change than the real pairs. Where
  change covers much of the ground, as floods do, there is little room to add any.
- It knows colours and roughness, but not objects, so a new building may lie across an old one, on a
  road or in water.
- An object keeps its own season and sharpness, so its patch can often be seen. The objects that
  stand at both dates teach a model that such a patch is no change.
"""
