# LEVIR-CC: 10,077 pairs with five captions each, and no masks. See docs/datasets.md.
defaults: [_base, _self_]

reader: levir_cc
name: levir_cc
root: ${oc.env:CHANGEWISE_DATA,data}/levir_cc
homepage: https://github.com/Chen-Yang-Liu/RSICC
download:
  repo: lcybuaa/LEVIR-CC
  licence: the images are LEVIR-CD's, for academic use only; Google Earth's terms apply
signature: ['/levir[\W_]?cc[\W_]?captions[^/]*\.json$']
masks: false   # true: read images/<split>/label too, as data=levir_mci does
