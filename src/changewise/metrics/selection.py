"""The one score a task by which weights and settings are chosen."""

#: The first of each task's scores that is defined. CIDEr-D is left out: it can run to 1,000.
#: `qa/combined` is defined only where there are both closed and open questions.
SELECTION = {
    "mask": ("mask/class_miou", "mask/iou"),
    "caption": ("caption/rouge_l",),
    "qa": ("qa/combined", "qa/accuracy", "qa/rouge_l"),
}
