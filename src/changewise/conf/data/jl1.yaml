# JL1-CC&QA: Jilin-1 pairs with masks, captions and questions. See docs/jl1.md.
defaults: [_base, _self_]

reader: jl1
root: ${oc.env:CHANGEWISE_DATA,data}/jl1
annotations: null   # null searches root; or a path, a list, or {train: PATHS, test: PATHS}
min_score: 7        # drops texts judged below this, unless they are marked as kept; null is off

fields:             # the key that holds each part, or a list of keys; null infers it, [] is none
  image: null
  split: null
  caption: null
  question: null
  answer: null
  type: null
  keep: null
  score: null
