# WHU-CD: building change in Christchurch, as tiles or as the one mosaic pair.
defaults: [folder, _self_]

name: whu_cd
root: ${oc.env:CHANGEWISE_DATA,data}/whu_cd
homepage: http://gpcv.whu.edu.cn
signature: ['(^|/)whu([-_ ]?(building)?[-_ ]?b?cd[^/]*)?/|two-period image data/']
notice: WHU-CD has no standard split, so its scores are not comparable between papers.
subject: building change
test_fraction: 0.1
crop: 256
