# SZTAKI AirChange: aerial pairs years apart. split=test_szada or test_tiszadob scores one site.
defaults: [_base, _self_]

reader: sztaki
root: ${oc.env:CHANGEWISE_DATA,data}/sztaki
homepage: http://web.eee.sztaki.hu/remotesensing
signature: ['/szada/\d+/im1\.bmp$', '/tiszadob/\d+/im1\.bmp$']
subject: land-use change
crop: 256
