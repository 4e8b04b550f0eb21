# The joint model beside its rivals, for equal steps. trainer.max_time=... makes it equal time.
overrides:
  - seed=0,1,2
  - model=small,changeformer,change3d,change3d_caption,fc_siam_diff,siamese_resnet,siamese_upernet
  - trainer.max_steps=1000
