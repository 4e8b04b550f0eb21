"""The baselines were written from their papers' descriptions, and hold none of the authors' code.

Each preset brings its own optimiser and loss, and your overrides win. The papers' rates are meant
for long runs: 200 epochs for ChangeFormer, and 80,000 steps for Change3D. A short run says little
about either. All the baselines use batch norm, so small batches make their training noisy.

All of them differ from their papers in these ways:

- They use the dataset's augmentation, crop and batch size. The schedule is stretched over the run's
  budget.
- Losses, including Dice, are taken for each pair and then averaged. The papers pool the batch.
- They take any size and any number of bands. Missing pixels and padding are zero after normalising,
  and padding is never scored.

`python benchmarks/overfit_baselines.py DATA` counts each one's parameters and GMACs.
"""
