# RSCC is by Chen, Zhang and others. Its captions are model-labelled.
defaults: [_base, _self_]

reader: rscc
name: rscc
root: ${oc.env:CHANGEWISE_DATA,data}/rscc
homepage: https://github.com/Bili-Sakura/RSCC
download:
  repo: BiliSakura/RSCC
  licence: CC BY 4.0; xBD's terms (CC BY-NC-SA 4.0) also bind its images
signature:
  - '\.jsonl$'
  - '/(ebd|xbd_?subset|images-w512-h512)(/|$)|_disaster_part\d\.|/rscc[^/]*\.jsonl$'
  - '_(pre|post)_disaster|/rscc[^/]*\.jsonl$'
