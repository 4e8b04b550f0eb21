# CLCD: cropland change in Guangdong, with its published split of 360, 120 and 120 pairs.
defaults: [folder, _self_]

name: clcd
root: ${oc.env:CHANGEWISE_DATA,data}/clcd
homepage: https://github.com/liumency/CropLand-CD
signature:          # by the folder's name, or by the numbers at which the published splits start
  - '(^|/)clcd[^/]*/(.*/)?(time1|t1|A)/|/val/time1/00360\.png$'
  - '(^|/)clcd[^/]*/(.*/)?(time2|t2|B)/|/test/time2/00480\.png$'
subject: cropland change
