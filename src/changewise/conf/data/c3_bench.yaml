# C3-Bench: captions for evaluation only, so it has just a test split. See docs/datasets.md.
defaults: [_base, _self_]

reader: c3_bench
name: c3_bench
root: ${oc.env:CHANGEWISE_DATA,data}/c3_bench
homepage: https://github.com/AutoCompSysLab/C3-Bench
signature: ['\.json$', '(^|/)c3[\W_]?bench|/data/satellite_imagery(/|$)']
domain: null   # read one domain, such as satellite_imagery; null: all
