"""Draw the README's picture: a result on a generated test scene.

python train.py data=generated loss.weights.qa=0 trainer.max_steps=250 run_dir=runs/picture
python docs/images/draw_result.py runs/picture

The picture in the repository has seed 0 and the first release's defaults. Its scene is one whose
change is named correctly, which not all are.
"""

import argparse
from pathlib import Path

import changewise
from changewise.data_modules.generated.scene import make_scene
from changewise.inference.engine import Engine

QUESTIONS = ["Where is the change?", "How much of the scene has changed?"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", metavar="RUN", help="a model that was trained on generated scenes")
parser.add_argument("--scene", type=int, default=1, help="its number in the test split")
parser.add_argument("--out", type=Path, default=Path(__file__).with_name("result.png"))
arguments = parser.parse_args()

engine = Engine(arguments.model, "auto", "auto")
model = changewise.Model(engine)
scene = make_scene(0, "test", arguments.scene, engine.trained_side)
result = model.predict(*scene.images(), QUESTIONS if "qa" in model.tasks else ())
figure = result.plot()
label = "A generated scene, not real imagery. The model learned from rule-generated text."
figure.supxlabel(label, x=0.005, ha="left", fontsize=9, color="0.35")
figure.savefig(arguments.out, dpi=110)
print(result, f"A reference caption: {scene.captions[0]}", arguments.out, sep="\n")
