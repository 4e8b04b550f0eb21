"""Lightning runs the training loop, with a few parts of our own where no stock part does the job.

The loader draws a step's samples from the seed and the step's number, and splits them into forward
passes. A rank is one process of a job on several devices. `training_step` divides each loss by the
step's count of masks, captions or answers over all ranks, and Lightning accumulates the passes.
Validation keeps the result of each pair, so that the same code scores saved results and other
models' files, and so that the bootstrap can resample them.

- The loop's counters are rewritten on resuming. Lightning counts passes, and other devices make
  another number of passes in each step.
- A callback can start validation. Lightning skips a validation that a stop cut short, and has none
  for a run of no steps.
- A callback sets the learning rates. A scheduler's stored state would overrule a resumed run's new
  rates and limits.
- A callback logs the losses. Lightning logs only every n-th step, which with crop steps would miss
  the text losses.
- `log.csv` and the checkpoint have their own writers. `CSVLogger` erases its file on resuming, and
  a checkpoint must be replaced atomically.
- Gradients are clipped here, because Lightning refuses to clip for a fused optimiser under mixed
  precision.
- `trainer=fsdp` is DDP with FSDP2 on the frozen language model. Lightning's strategies also shard
  what trains, and then need every rank to use every head in every pass.
- Fabric starts the ranks before the Trainer exists. Rank zero can then download for the others, and
  a mistake is reported once.
- A hook chooses the positions whose logits are computed. transformers' `logits_to_keep` takes the
  same positions in every row, and packed rows differ.
"""
