# LEVIR-CD: building change, as whole scenes or tiles, in split folders or with list files.
defaults: [folder, _self_]

name: levir_cd
root: ${oc.env:CHANGEWISE_DATA,data}/levir_cd
homepage: https://justchenhao.github.io/LEVIR
signature: ['(^|/)levir(?![-_ ]?(cc|mci))[^/]*/(?!images/)(.*/)?(A|t1)/[^/]+\.(png|jpg)$']
subject: building change
crop: 256
scene_pattern: '^((?:train|val|test)_\d+)(?:_\d+){0,2}$'   # test_2, test_2_7, test_2_0000_0512
