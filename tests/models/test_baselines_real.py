import runpy
from pathlib import Path

import pytest

from changewise.config.catalogue import choices

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "overfit_baselines.py"
TINY = [name for name in choices("model") if name.endswith("_tiny")]


@pytest.mark.real_data
@pytest.mark.parametrize("preset", [*TINY, "siamese_resnet"])
def test_a_baseline_memorises_a_few_real_pairs(real_data, preset):
    steps, rate = (120, 1e-2) if preset in TINY else (30, 2e-3)
    _, score = runpy.run_path(BENCHMARK)["overfit"](preset, real_data, steps, rate)
    assert score > 90
