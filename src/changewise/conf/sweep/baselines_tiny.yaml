# This is `baselines` with tiny models. It tests a set-up in minutes, with no download.
overrides:
  - seed=0,1
  - model=tiny,changeformer_tiny,change3d_tiny,change3d_caption_tiny,fc_siam_diff_tiny,siamese_resnet_tiny,siamese_upernet_tiny
  - trainer.max_steps=20
