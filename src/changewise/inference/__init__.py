"""Using a trained model: on scenes of any size, from Python or a browser, and outside the package.

`scene` reads a pair, `tiling` turns it into strips of a mask, and `rasters` and `regions` take
those strips in. `engine` joins them and gives a `Result`, and `model` is its public face.
"""
