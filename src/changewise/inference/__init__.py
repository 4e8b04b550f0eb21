"""Using a trained model: on scenes of any size, from Python or a browser, and outside the package.

`reading` opens a pair as a scene, `area` says which of its pixels count, `tiling` turns those into
strips of a mask, `rasters` writes them and `outputs` measures them. `engine` joins these into a
`Result`, `series` joins the results of several dates, and `model` is the public face of both.
"""
