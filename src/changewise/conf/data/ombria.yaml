# OMBRIA is by Drakonakis, Tsagkatakis, Fotiadou and Tsakalides (IEEE JSTARS, 2022). It states no
# licence, and its images are Copernicus data. 68 of its 70 test tiles border a training tile, so
# its scores measure known floods. Validation uses three stretches of ground that border none. In a
# subset without those stretches, `data.val_fraction` is held out instead.
defaults: [_base, _self_]

reader: ombria
root: ${oc.env:CHANGEWISE_DATA,data}/ombria   # OmbriaS2, OmbriaS1, or their parent for OmbriaS2
homepage: https://github.com/geodrak/OMBRIA
signature: ['/before/S[12]_before_\d+\.png$']
subject: flooding
val_apart: true   # validate on ground that borders no training tile; false: hold out val_fraction
budget: {epochs: 14, minutes: 26}
