# xBD (Gupta and others, 2019) marks building damage in imagery from the Maxar Open Data Program.
# Copies give its licence as CC BY-NC-SA 4.0. The layout is `<split>/images`, with `targets`,
# `masks` or `labels/*.json`. The mask is the post-disaster target, or else its polygons.
defaults: [folder, _self_]

name: xbd
root: ${oc.env:CHANGEWISE_DATA,data}/xbd
homepage: https://xview2.org
signature: ['/images/[^/]+_\d{8}_(pre|post)_disaster\.(png|tif)$']
subject: building damage
folders:
  mask: [targets, target, masks, labels]
  train: [train, tier1, tier3]
  val: [hold, holdout, val]
scene_pattern: '^(.+?_\d{8})(?!\d)'
labels:
  classes: {unchanged: [0, 1], minor: 2, major: 3, destroyed: 4}   # 1 is an undamaged building
  ignore: [5, 255]   # 5 is un-classified
