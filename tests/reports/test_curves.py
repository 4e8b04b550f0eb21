import base64
from xml.etree import ElementTree

from changewise.reports.curves import curves, points_of


def test_points_come_from_sparse_rows_and_a_repeated_step_keeps_its_last_value():
    history = [
        {"step": 10, "train/loss": 3.0},
        {"step": 10, "val/score": 50.0},
        {"step": 20, "train/loss": 2.5},
        {"step": 30, "train/loss": float("nan")},
        {"step": 20, "train/loss": 2.0},
    ]
    assert points_of(history, "train/loss").tolist() == [[10, 3], [20, 2]]


def test_only_logged_values_get_a_chart():
    assert curves([]) == {}
    history = [{"step": step, "train/mask": 1 / step, "train/lr": 0.1} for step in range(1, 1001)]
    drawn = curves([*history, {"step": 0, "val/mask/iou": 0.0}])
    assert {heading: [(c.title, c.last) for c in group] for heading, group in drawn.items()} == {
        "Training loss": [("Mask", 0.001)],
        "Validation": [("Change IoU", 0.0)],
    }
    svg = base64.b64decode(drawn["Validation"][0].uri.partition(",")[2])
    assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_every_further_loss_gets_a_chart_and_nothing_else_that_is_logged():
    others = ["lr-Adam/heads", "epoch", "train/grad_norm", "train/grad_cosine/mask_qa"]
    history = [
        {"step": 10, "train/weight/area": 0.1, **dict.fromkeys(others, 1.0)},
        {"step": 10, "train/area": 3.0, "train/mask": 0.5},
        {"step": 20, "train/area": 2.0},
    ]
    drawn = [(curve.title, curve.last) for curve in curves(history)["Training loss"]]
    assert drawn == [("Mask", 0.5), ("area", 2.0)]
