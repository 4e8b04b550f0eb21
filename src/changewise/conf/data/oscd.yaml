# OSCD is by Caye Daudt, Le Saux, Boulch and Gousseau (IGARSS 2018). Its labels are CC BY-NC-SA, and
# its images are Copernicus data. `data.bands=null` reads all 13 bands.
defaults: [_base, _self_]

reader: oscd
root: ${oc.env:CHANGEWISE_DATA,data}/oscd
homepage: https://rcdaudt.github.io/oscd
signature: ['/imgs_[12]_rect(/|$)']
subject: urban change
bands: [4, 3, 2]    # red, green and blue, of B01 to B08, B8A, and B09 to B12
crop: 128
