# Every dataset has these keys, and its own file changes some of their values.
reader: ???         # the module that reads the layout
name: ${.reader}    # what results call the dataset
root: ???           # the dataset's folder or manifest
homepage: null      # where to get it; also marks it as published, so a leak in its split is kept
download: null      # {repo, licence}, for a dataset on the Hugging Face hub
signature: []       # regular expressions by which `changewise data check` knows this layout
notice: null        # a caveat to print at the start and carry into every result
subject: null       # the change that rules write about, such as "flooding"; null: no rule text
val_fraction: 0.1   # share of train set aside where there is no validation split
test_fraction: 0    # the same for a test split
skip_problems: false   # true: leave out the pairs that have problems, and go on
weight: null        # its share of the samples in a mix; null: by its size

real_fraction: 1    # share of the training pairs that keep their labels and are trained on
real_seed: 0        # the seed that chooses those pairs; a larger share includes a smaller one
unlabelled: false   # true: training pairs may have no labels, and only synthesis uses those
synthetic:          # pairs for training only
  root: null        # from `changewise synthesize`, or any other dataset
  ratio: null       # their exact share of the training samples, from 0 to 1; null: by their number
  method: knowledge # with no root, how a sweep makes them: or random, copy_paste, self_training
  count: 1000       # how many pairs that sweep makes
  teacher: true     # that sweep first trains a model to label the pairs with no mask
  rule_text: false  # true: use their rule text even beside real pairs with text of their own

bands: null         # the bands to use, counted from 1, such as [3, 2, 1]; null: all
rgb_first: true     # with no bands chosen, those that the files name red, green and blue come first
value_range: null   # [dark, bright] of images that are not 8-bit; null: learned before splitting
nodata: null        # a fill value that the files do not declare
align: false        # true: resample a georeferenced second date and mask onto the first's grid
coregister: null    # true: remove shifts between the dates; null: only in your georeferenced pairs
check_values: true  # refuse blank margins and differing scales that the files do not declare
labels:
  classes: null     # {name: values or colours}, the unchanged class first; null: binary
  ignore: null      # values or colours that mean "not labelled"
  attribute: null   # the polygon attribute that holds the class; null: a usual name; false: none
crop: 512           # larger images are cropped for training and tiled for evaluation
crop_pairs_with_text: false   # true: also crop pairs that have text, if no head trains on it

batch_size: 4       # pairs in one forward pass
eval_batch_size: 16 # pairs in one pass of validation or evaluation
num_workers: null   # the loader's processes; null: by the number of cores
max_captions: 5     # a training step draws at most this many of a pair's captions
max_questions: 24   # the same limit for a pair's questions

text:               # the weight of each source of training questions; scores use the dataset's own
  own: 8            # the dataset's, or those that rules write for a dataset with none
  paraphrases: 8    # the same in other words
  masks: 7.5        # whether, where, how much and how many, from the mask, in many wordings
  denials: 0.5      # questions that take a change for granted, put to a pair that has none
  zero_shot: 0      # each date's main cover, as an image-text model labels it
  labeller: google/siglip-base-patch16-224 # the model for zero_shot
  covers: [trees, grass, bare ground, buildings, water, farmland] # the labels to choose from

augment:
  flips: true       # flips and quarter turns, with direction words rewritten
  colour: 0.15      # brightness, contrast and gamma range, drawn for each date; 0 is off
  unchanged: 0.1    # share of samples that become one date against itself, relit and shifted
  crop_steps: 3     # the task schedule: steps for the mask alone, on crops, after each joint step
  extra: []         # further albumentations: [{_target_: albumentations.GaussianBlur, p: 0.5}]

budget:             # applies when no trainer.max_* is set
  epochs: 30
  minutes: null
