"""The speed benchmark's stages agree, in bf16 too. Nothing here depends on how long they take."""

from pathlib import Path

import pytest

from changewise.models.precision import Hardware


@pytest.mark.slow
def test_every_stage_gives_the_plain_way_s_result(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from benchmarks.speed import contests, plain, timing

    # Emulated, one large product in bf16 takes minutes.
    monkeypatch.setattr(contests.Bench, "_matrix_product", lambda _: (timing.Contender(list), 1))
    bench = contests.Bench(Hardware.choose("cpu", "bf16"), 1, ("model=tiny", "loss.dice=2"))
    bench.train_step(32, in_stages=True)
    bench.generation(32, in_stages=True)
    bench.cache(32)
    assert {"train_step_32 + bf16", "generation_32 + bf16"} <= bench.report["gains"].keys()
    monkeypatch.setattr(plain, "write", lambda *_, **__: ["something else"])
    with pytest.raises(SystemExit, match="changes the text"):
        bench.generation(32, in_stages=False)
