"""Draw the README's picture: the result for the tutorial's test pair of OMBRIA.

python docs/images/draw_result.py runs/flood data/ombria

The picture in the repository is of the run under "All three tasks" in docs/results.md.
"""

import argparse
from pathlib import Path

import changewise

QUESTIONS = ["Where is the flooding?", "How much of the area is flooded?", "How deep is the flood?"]
CREDIT = (
    "Contains modified Copernicus Sentinel data, from OMBRIA (Drakonakis et al., 2022). "
    "The model learned from rule-generated text."
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", metavar="RUN")
parser.add_argument("root", type=Path, help="a clone of OMBRIA")
parser.add_argument("--out", type=Path, default=Path(__file__).with_name("result.png"))
arguments = parser.parse_args()

test = arguments.root / "OmbriaS2/test"
dates = test / "BEFORE/S2_before_0013.png", test / "AFTER/S2_after_0013.png"
result = changewise.load(arguments.model).predict(*dates, QUESTIONS)
figure = result.plot()
figure.supxlabel(CREDIT, x=0.005, ha="left", fontsize=9, color="0.35")
figure.savefig(arguments.out, dpi=110)
print(result, arguments.out, sep="\n")
