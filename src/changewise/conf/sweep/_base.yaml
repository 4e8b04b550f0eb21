# The keys of a sweep. A preset sets only those that differ.
overrides: []        # for every trial, written as on the command line, which takes precedence
settings: [""]       # one line of overrides each; all are crossed with the keys that list values
single_task: false   # true: also train each task alone, to compare with joint training
search: null         # a number: Optuna proposes this many settings, in place of the whole grid
parallel: null       # trials at a time, each on its own GPUs; null: one, or all on Slurm
