# WHU-CD: building change in Christchurch, as its publishers' mosaics or as anyone's tiles.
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
