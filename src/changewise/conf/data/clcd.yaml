# CLCD is by Liu, Chai, Deng and Liu (IEEE JSTARS, 2022), and states no licence. It shows cropland
# change in Guangdong, in Gaofen-2 pairs of 512 px. The published split has 360, 120 and 120 pairs,
# in {train,val,test}/{time1,time2,label}.
defaults: [folder, _self_]

name: clcd
root: ${oc.env:CHANGEWISE_DATA,data}/clcd
homepage: https://github.com/liumency/CropLand-CD
signature:          # by the folder's name, or by the numbers at which the published splits start
  - '(^|/)clcd[^/]*/(.*/)?(time1|t1|A)/|/val/time1/00360\.png$'
  - '(^|/)clcd[^/]*/(.*/)?(time2|t2|B)/|/test/time2/00480\.png$'
subject: cropland change
