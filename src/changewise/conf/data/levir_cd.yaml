# LEVIR-CD (Chen and Shi, Remote Sensing 12(10), 2020) marks building change. It is for academic use
# only, and Google Earth's terms apply. It may be whole scenes or tiles, as `<split>/{A,B,label}`,
# as `<split>/{t1,t2,label}`, or as `A`, `B` and `label` with `list/`.
defaults: [folder, _self_]

name: levir_cd
root: ${oc.env:CHANGEWISE_DATA,data}/levir_cd
homepage: https://justchenhao.github.io/LEVIR
signature: ['(^|/)levir(?![-_ ]?(cc|mci))[^/]*/(?!images/)(.*/)?(A|t1)/[^/]+\.(png|jpg)$']
subject: building change
crop: 256
scene_pattern: '^((?:train|val|test)_\d+)(?:_\d+){0,2}$'   # test_2, test_2_7, test_2_0000_0512
