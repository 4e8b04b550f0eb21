"""The one score a task by which weights and settings are chosen."""

#: The first of each task's scores that is defined. CIDEr-D is left out: it can run to 1,000.
SELECTION = {
    "mask": ("mask/class_miou", "mask/iou"),
    "caption": ("caption/rouge_l",),
    "qa": ("qa/accuracy", "qa/rouge_l"),
}
