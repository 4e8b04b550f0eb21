# @package _global_
# The defaults of config.yaml and of the dataset, which were tuned on a CPU.
recipe: laptop
