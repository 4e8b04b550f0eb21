# Floods seen by Sentinel-2, from github.com/geodrak/OMBRIA. It has masks only: rules write its text.
defaults: [_base, _self_]

reader: ombria
root: ${oc.env:CHANGEWISE_DATA,data}/ombria   # OmbriaS2, OmbriaS1, or their parent for OmbriaS2
homepage: https://github.com/geodrak/OMBRIA
signature: ['/before/S[12]_before_\d+\.png$']
subject: flooding
val_apart: false   # true: validate on whole stretches of ground that border no training tile
budget: {epochs: 14, minutes: 26}
