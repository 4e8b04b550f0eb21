"""The language baselines write captions and answers with no trained language head.

A baseline is given pixels and the wording of questions, and never an id, a kind or a reference. It
is fitted on the training split, and runs on one device. Its results go to
`evaluations/<split>-<baseline>/` in the run, or under `runs/language-baselines/` if `data=NAME`
replaces the run. Its mask scores and costs are null.
"""
