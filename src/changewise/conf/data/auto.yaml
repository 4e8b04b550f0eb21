# Becomes data=jl1 if data.root is given or $CHANGEWISE_DATA/jl1 exists. Otherwise:
defaults: [generated, _self_]

notice: >-
  JL1-CC&QA is not in ${oc.env:CHANGEWISE_DATA,data}/jl1, so generated scenes stand in for it.
  Get it with `hf download circleLZY/JL1-CD --repo-type dataset
  --local-dir ${oc.env:CHANGEWISE_DATA,data}/jl1`, and its annotation files from
  github.com/circleLZY/JL1-CD.
