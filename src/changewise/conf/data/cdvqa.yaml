# CDVQA (Yuan, Mou, Xiong and Zhu, IEEE TGRS 60, 2022) has text only, under Apache-2.0. Put SECOND's
# `im1` and `im2` under the root, or set `data.images`. `split=test2` asks other questions about the
# test pairs. Scores are grouped by CDVQA's own question types.
defaults: [_base, _self_]

reader: cdvqa
name: cdvqa
root: ${oc.env:CHANGEWISE_DATA,data}/cdvqa
homepage: https://github.com/YZHJessica/CDVQA
signature:
  - '/(train|val|test2?)_images\.json$'
  - '/(train|val|test2?)_questions\.json$'
  - '/(train|val|test2?)_answers\.json$'
images: null   # the folder that holds SECOND's im1 and im2; null: root

labels:
  classes:     # SECOND's, for its label1 and label2 where they lie beside the images
    unchanged: ["#ffffff", 0]
    water: ["#0000ff", 1]
    ground: ["#808080", 2]
    low_vegetation: ["#008000", 3]
    tree: ["#00ff00", 4]
    building: ["#800000", 5]
    playground: ["#ff0000", 6]
