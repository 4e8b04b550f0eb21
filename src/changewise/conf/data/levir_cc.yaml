# LEVIR-CC (Liu, Zhao, Chen, Zou and Shi, IEEE TGRS 60, 2022) has 10,077 pairs. Half of them are
# unchanged, and share five stock captions. It has no masks or questions, so add
# `loss.weights.mask=0 loss.weights.qa=0`.
defaults: [_base, _self_]

reader: levir_cc
name: levir_cc
root: ${oc.env:CHANGEWISE_DATA,data}/levir_cc
homepage: https://github.com/Chen-Yang-Liu/RSICC
download:
  repo: lcybuaa/LEVIR-CC
  licence: the images are LEVIR-CD's, for academic use only; Google Earth's terms apply
signature: ['/levir[\W_]?cc[\W_]?captions[^/]*\.json$']
masks: false   # true: read `images/<split>/label` too, as data=levir_mci does
