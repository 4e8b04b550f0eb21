# Tiles in LEVIR-CD's layouts are read too. The download with `2012` and `2016` has a train and a
# test mosaic. That split is kept, but papers seldom use it. The licence is not confirmed.
defaults: [folder, _self_]

reader: whu_cd
name: whu_cd
root: ${oc.env:CHANGEWISE_DATA,data}/whu_cd
homepage: http://gpcv.whu.edu.cn
signature: ['(^|/)whu([-_ ]?(building)?[-_ ]?b?cd[^/]*)?/|two-period image data/|/2012/whole_image']
notice: Papers split WHU-CD in many ways, so its scores are not comparable between them.
subject: building change
test_fraction: 0.1
crop: 256
