# Any other argument of Lightning's Trainer takes a plus sign, as in +trainer.profiler=simple.
accelerator: auto   # cuda if there is one, else cpu; or name cpu, cuda or mps
precision: auto     # bf16 where the hardware has it, fp16 on a T4 or V100, else fp32; or name one
devices: 1          # on each node; auto: every GPU
num_nodes: 1
strategy: ddp       # on several devices: ddp, or fsdp to shard the language model

# Training ends at the first limit reached. With none set, data.budget applies.
max_steps: null     # With 0 steps, the starting weights are scored and saved.
max_epochs: null
max_time: null      # days:hours:minutes:seconds, quoted in YAML

global_batch: null           # pairs in one step, on any number of devices; null: by the next key
accumulate_grad_batches: 1   # passes of data.batch_size pairs that each device makes in one step
gradient_checkpointing: false   # true: less memory, for a second forward pass
compile: false               # true: torch.compile for the training passes, after a slow start
gradient_clip_val: 1.0       # a limit on the gradient's norm

val_every_n_steps: null   # null: every epoch of joint steps, or every third of a short budget
val_pairs: 256            # the most that one validation during training looks at
patience: null            # stop after this many validations with no new best
checkpoint_minutes: 5     # between two saves of checkpoints/last.ckpt
log_every_n_steps: 10
