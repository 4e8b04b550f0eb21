"""Using a trained model: on scenes of any size, from Python or a browser, and outside the package.

`reading` opens a pair as a scene, `tiling` turns that into strips of a mask, `rasters` writes them
and `outputs` measures them. `engine` joins these into a `Result`, and `model` is its public face.
"""
