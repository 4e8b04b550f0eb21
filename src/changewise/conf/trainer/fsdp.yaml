# As ddp, with the language model's frozen weights divided among the devices.
defaults: [ddp, _self_]

strategy: fsdp
