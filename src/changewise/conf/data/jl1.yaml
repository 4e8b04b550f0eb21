# JL1-CD is described in arXiv 2502.13407.
defaults: [_base, _self_]

reader: jl1
root: ${oc.env:CHANGEWISE_DATA,data}/jl1
homepage: https://github.com/circleLZY/JL1-CD
download:
  repo: circleLZY/JL1-CD
  licence: None that we know of. Check the dataset's page, and cite its papers.
signature:          # split folders, and a name that tells JL1 from other sets in the same layout
  - '^(?!.*/images/).*/(train|test)/A(/|$)'
  - '(^|/)jl1[^/]*/|/generated\.json$|^[^/]+/(?![^/]*(manifest|levir))([^/]*(caption|question)[^/]*|([^/]*[_-])?qa([_-][^/]*)?)\.(jsonl?|csv)$'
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
