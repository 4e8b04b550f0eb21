# LEVIR-MCI (arXiv 2403.19646) is LEVIR-CC with masks of changed roads and buildings.
defaults: [_base, _self_]

reader: levir_cc
name: levir_mci
root: ${oc.env:CHANGEWISE_DATA,data}/levir_mci
homepage: https://github.com/Chen-Yang-Liu/Change-Agent
download:
  repo: lcybuaa/LEVIR-MCI
  licence: the images are LEVIR-CD's, for academic use only; Google Earth's terms apply
signature: ['/levir[\W_]?cc[\W_]?captions[^/]*\.json$', '/(train|val|test)/label(/|$)']
masks: true

labels:
  classes:   # the published grey levels, then the colours of renderings
    background: [0]
    road: [128, "#800000", "#ffff00"]
    building: [255, "#ff0000"]
