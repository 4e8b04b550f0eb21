# Choose `data=folder` for your own data.
defaults: [_base, _self_]

reader: folder
root: ???           # the folder, or the manifest itself
subject: change
test_fraction: 0.1
budget: {epochs: 16}

folders:            # each folder's name, or a list of names to try; null: the usual names
  before: null
  after: null
  mask: null
  before_cover: null
  after_cover: null
  train: null
  val: null
  test: null

# The first group names the scene that a pair is cut from. This one reads lyon_0000_0512, and
# leaves out two years, as in lyon_2019_2021.
scene_pattern: '^(.+)_(?!(?:19|20)\d\d_(?:19|20)\d\d$)\d{4}_\d{4}$'
