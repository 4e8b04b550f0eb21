# Floods seen by Sentinel-2, from github.com/geodrak/OMBRIA. It has masks only: rules write its text.
defaults: [_base, _self_]

reader: ombria
root: ${oc.env:CHANGEWISE_DATA,data}/ombria   # OmbriaS2, OmbriaS1, or their parent for OmbriaS2
homepage: https://github.com/geodrak/OMBRIA
signature: ['/before/S[12]_before_\d+\.png$']
subject: flooding
val_apart: true   # validate on ground that borders no training tile; false: hold out val_fraction
budget: {epochs: 14, minutes: 26}
