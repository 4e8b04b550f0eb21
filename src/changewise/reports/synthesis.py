"""A synthetic set's page: how it was made, how like the real pairs it is, and a contact sheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from changewise.reports.dataset import Card
from changewise.reports.page import write_page
from changewise.reports.pictures import image_uri


def write_synthesis_report(
    path: Path, record: Mapping[str, Any], sheet: Mapping[str, Sequence[Card]]
) -> None:
    write_page(
        path,
        "synthesis.html",
        {"uri": image_uri},
        title=path.parent.resolve().name,
        details=details(record),
        notes=record["notes"],
        sheet=sheet,
    )


def details(summary: Mapping[str, Any]) -> dict[str, str]:
    """The main facts in words, for the page's head and for the terminal."""
    settings, quality = summary["settings"], summary["quality"]
    models = (f"{role} {settings[role]}" for role in ("planner", "inpainter") if settings[role])
    facts = {
        "Pairs": f"{summary['pairs']:,} of {settings['size']} px",
        "Method": ", ".join([settings["method"], *models, f"seed {settings['seed']}"]),
        "Change": f"{quality['change_ratio']:.2%} of pixels, against "
        f"{quality['real_change_ratio']:.2%} in the labelled real pairs",
    }
    if (distance := quality["class_js_distance"]) is not None:
        facts["Classes"] = f"Jensen-Shannon distance {distance:.4f} from the real ones; 0 is alike"
    if (marked := quality.get("teacher_change_ratio")) is not None:
        facts["Teacher"] = f"it marks {marked:.2%} of the unlabelled pixels as changed"
    if None not in (probed := (quality["shortcut_auc"], quality["real_shortcut_auc"])):
        facts["Shortcuts"] = (
            f"seams and texture alone find the change with an AUC of {probed[0]:.2f}, against "
            f"{probed[1]:.2f} in real pairs"
        )
    if quality.get("fid") is not None:
        facts["Images"] = (
            f"FID {quality['fid']:.2f}, KID {quality['kid']:.4f} ± {quality['kid_deviation']:.4f}, "
            f"by {quality['feature_network']} on {quality['synthetic_images']:,} synthetic and "
            f"{quality['real_images']:,} real later dates"
        )
    elif "fid" in quality:
        facts["Images"] = "FID and KID need two synthetic and two real images"
    return facts
