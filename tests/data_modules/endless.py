from changewise.data_modules.sampling.loaders import training_loader
from changewise.data_modules.sampling.steps import StepPlan, TrainingSteps
from changewise.records import TASKS


def training_steps(sources, size, config, seed, first, rank=0, devices=1, tasks=TASKS):
    """Each step's batches from `first` on, through the real loader."""
    plan = StepPlan(size, 1, 10**6, rank, devices)
    loader = training_loader(TrainingSteps(sources, tasks, config, seed, plan))
    loader.load_state_dict({"next_step": first})
    return (step.batches for step in loader)
