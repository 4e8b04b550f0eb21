# This becomes `data=jl1` if `data.root` is given or `$CHANGEWISE_DATA/jl1` exists. Otherwise
# generated scenes replace that dataset.
defaults: [generated, _self_]

notice: >-
  JL1-CC&QA is not in ${oc.env:CHANGEWISE_DATA,data}/jl1, so generated scenes stand in for it.
  Get it with `changewise data download jl1`.
