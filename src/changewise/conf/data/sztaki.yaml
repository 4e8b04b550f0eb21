# SZTAKI AirChange is by Benedek and Szirányi (IEEE TGRS 47(10), 2009, and ICPR 2008). It is free
# for scientific use, and its authors ask to be told of a publication. The test split is the
# top-left 784 x 448 pixels of Szada/1 and Tiszadob/3. `split=test_szada` and `split=test_tiszadob`
# score one each.
defaults: [_base, _self_]

reader: sztaki
root: ${oc.env:CHANGEWISE_DATA,data}/sztaki
homepage: http://web.eee.sztaki.hu/remotesensing
signature: ['/szada/\d+/im1\.bmp$', '/tiszadob/\d+/im1\.bmp$']
subject: land-use change
crop: 256
