# The files may be your own. ChangeChat-105k has only text, and uses LEVIR-CC's images.
defaults: [_base, _self_]

reader: conversations
name: conversations
root: ${oc.env:CHANGEWISE_DATA,data}/conversations   # a file, or a folder of them
homepage: https://github.com/hanlinwu/DeltaVLM
download:
  repo: hlwu/changechat-105k
  licence: CC BY 4.0. This is ChangeChat-105k, which is text only; set data.images to LEVIR-CC
signature:
  - '(^|/)[^/]*(changechat|llava|conversation|instruct)[^/]*\.jsonl?$'
images: null   # the folder that holds the images; null: root
