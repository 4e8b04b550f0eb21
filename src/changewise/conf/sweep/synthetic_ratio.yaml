# Do synthetic pairs help where labels are few, and at which share? The sweep makes the pairs.
overrides:
  - seed=0,1,2
  - data.real_fraction=0.05,0.25
  - data.synthetic.method=knowledge,self_training,copy_paste   # the last two are controls
  - data.synthetic.ratio=0,0.25,0.5,0.75
  - trainer.max_steps=800
  - trainer.val_every_n_steps=200   # by epochs, a small set would have more checkpoints to pick from
  - evaluation.meteor=false
