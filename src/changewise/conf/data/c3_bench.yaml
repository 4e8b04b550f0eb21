# C3-Bench has only a test split, and most of it is not satellite imagery. Get it by the form that
# its homepage links to. Its code has the MIT licence, and the terms of its data are not confirmed.
defaults: [_base, _self_]

reader: c3_bench
name: c3_bench
root: ${oc.env:CHANGEWISE_DATA,data}/c3_bench
homepage: https://github.com/AutoCompSysLab/C3-Bench
signature: ['\.json$', '(^|/)c3[\W_]?bench|/data/satellite_imagery(/|$)']
domain: null   # read one domain, such as satellite_imagery; null: all
