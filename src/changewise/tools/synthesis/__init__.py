"""A labelled pair is made from one real image: first a plan, then a mask, then the later image.

The stages follow KnowChange (arXiv 2608.24263), with statistics and real pixels in place of its
trained generators.

1. One labelled square, the exemplar, gives the kinds of change and their area. A regression says
   where on a similar background each is likely. `--planner` lets a vision-language model choose up
   to three kinds and their places.
2. The exemplar's shapes are turned, zoomed and moved to likely ground. Ground that already looks
   like the result, such as a river in a flood, is avoided if there is room.
3. The background takes on the exemplar's later colours, and real changed pixels are blended in.
   `--inpainter` repaints them, and needs the `inpaint` extra and three bands.

Pairs are squares of `data.crop`, or of the images' usual side if that is less. With classes, or
where something was removed, the first date is painted too.

Unlabelled second dates are never backgrounds, since they hold unmarked change. `--method random`
places the change with no plan. `--method copy_paste` also has hard edges and otherwise identical
dates.

The method has these limits:

- The pairs inherit the faults and the variety of the real labels.
- Unchanged ground keeps the first date's texture and clouds. A model can learn that any other
  texture is change, and then marks too much. A difference in sharpness can also reveal the change.
- It knows colours and shapes, but not objects, so a new building may lie across an old one.
- A set of fewer than about eight pairs may not match the real share of change.
"""
