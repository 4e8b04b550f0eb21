# RSRCC has model-labelled yes/no and four-option questions, and no masks. The options stay in the
# question, and the answer is a letter or "I am not sure".
defaults: [_base, _self_]

reader: rsrcc
name: rsrcc
root: ${oc.env:CHANGEWISE_DATA,data}/rsrcc
homepage: https://github.com/Roie-k/RSRCC
download:
  repo: google/RSRCC
  licence: Apache-2.0 for the code; the dataset's page gives the terms of the data
signature:
  - '/(train|val|validation|test)/metadata\.csv$'
  - 'rsrcc|/(train|val|validation|test)/images/[^/]*(bucket|\d\d)[^/]*/'
