# SECOND gives the land cover of each date, inside the changed areas only. Its folders are `im1`,
# `im2`, `label1` and `label2`, with an optional binary `label` or `change`. Its licence is not
# confirmed.
defaults: [folder, _self_]

name: second
root: ${oc.env:CHANGEWISE_DATA,data}/second
homepage: https://captain-whu.github.io/SCD
signature:          # by the folder's name, or by the published folders and five-digit files
  - '(^|/)second([-_ ]?(data|train|total|s?cd)[^/]*)?/(.*/)?label1/|/im1/\d{5}\.png$'
  - '(^|/)second([-_ ]?(data|train|total|s?cd)[^/]*)?/(.*/)?label2/|/label2/\d{5}\.png$'
notice: SECOND's split varies by paper, so compare scores only on the same split.
subject: land-cover change
labels:
  classes:          # the published colour, and the index in converted copies
    unchanged: ["#ffffff", 0]
    water: ["#0000ff", 1]
    ground: ["#808080", 2]
    low_vegetation: ["#008000", 3]
    tree: ["#00ff00", 4]
    building: ["#800000", 5]
    playground: ["#ff0000", 6]
