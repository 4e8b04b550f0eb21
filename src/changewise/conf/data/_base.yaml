# Keys that every dataset has. Each dataset's file starts from these.
reader: ???
root: ???
notice: null        # a caveat to print at the start and carry into every result
subject: null       # for masks with no text: the change that rules write about, such as "flooding"
val_fraction: 0.1   # share of train set aside where there is no validation split

batch_size: 4       # pairs in one forward pass
eval_batch_size: 16
num_workers: null   # null: by the number of cores
max_captions: 4     # a training step draws at most this many of a pair's texts
max_questions: 4

augment:
  flips: true       # flips and quarter turns, with direction words rewritten
  colour: 0.15      # brightness, contrast and gamma range, drawn for each date; 0 is off

budget:             # applies when no trainer.max_* is set
  epochs: 30
  minutes: null
