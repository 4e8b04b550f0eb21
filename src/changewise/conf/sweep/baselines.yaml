# How does the joint model compare with the baselines? Set `trainer.max_time` for equal time.
overrides:
  - seed=0,1,2
  - model=small,changeformer,change3d,change3d_caption,fc_siam_diff,siamese_resnet,siamese_upernet
  - trainer.max_steps=1000
