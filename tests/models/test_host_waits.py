"""What would make a GPU wait, counted on the meta device, and that avoiding it changes nothing."""

from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from changewise.data_modules.sampling.batches import Batch
from changewise.models.pooling import average_pool, max_pool
from changewise.models.text import beams, packing

aten, META = torch.ops.aten, torch.device("meta")
CAPTIONS = [["A road was built.", "Top."], [], ["No change in the upper left."]]
QUESTIONS = [[("Any?", "Yes, a road."), ("Where?", "In the upper left.")], [("Top?", "No.")], []]
ASKED = [[question for question, _ in row] for row in QUESTIONS]


class Waits(TorchDispatchMode):
    """Reads from the device, and copies to it that block. Any other use of its values raises."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, first = kwargs or {}, args[0] if args else None
        on_device = isinstance(first, torch.Tensor) and first.is_meta
        if function is aten._to_copy.default:
            target = kwargs.get("device", first.device).type
            if on_device and target == "cpu":
                self.found.append("read")
                return torch.ones(first.shape, dtype=first.dtype)
            if not on_device and target == "meta" and not kwargs.get("non_blocking"):
                self.found.append("upload")
        elif function is aten._local_scalar_dense.default and on_device:
            self.found.append("read")
            return False if first.dtype == torch.bool else 1
        elif function in (aten.index.Tensor, aten.index_put_.default) and on_device:
            self.found += ["upload" for index in args[1] if index is not None and index.is_cpu]
        return function(*args, **kwargs)


class ListUploads(TorchFunctionMode):
    """A Python list becomes a tensor on the device before any dispatch mode sees it."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.__getitem__:
            index = args[1] if isinstance(args[1], tuple) else [args[1]]
            from_list = any(isinstance(part, list) for part in index)
        else:
            from_list = function in (torch.tensor, torch.Tensor.new_tensor)
        self.found += ["upload"] * (from_list and result.is_meta and result.numel() > 0)
        return result


def batch_of(dates):
    masks = (dates[0][:, 0] > 0.8).byte()
    return Batch(list("abc"), *dates, masks, None, CAPTIONS, QUESTIONS)


def test_the_counter_sees_each_kind_of_wait():
    values = torch.ones(3, device=META)
    with Waits() as waits, ListUploads(waits.found):
        values.tolist(), values.sum().item(), values[torch.arange(2)], torch.ones(1).to(META)
        torch.tensor([1], device=META), values[[0, 1]], values.new_tensor([1])
    assert waits.found == ["read"] * 2 + ["upload"] * 5


def test_a_training_pass_never_waits(build, dates):
    model, batch = build().train().to(META), batch_of(dates).to(META)
    with Waits() as waits, ListUploads(waits.found):
        losses = model(batch.before, batch.after, **batch.labels).losses
        sum(each.sum() for each in losses.values()).backward()
    assert (list(losses), waits.found) == (["mask", "caption", "qa"], [])


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("name", ["caption_head", "qa_head"])
def test_generation_waits_once_in_eight_tokens(build, dates, name, width):
    model = build("model.caption.max_tokens=16", "model.qa.max_tokens=16").to(META)
    batch = batch_of(dates).to(META)
    outputs, visual = model.encode(batch.before, batch.after)
    visual = outputs.with_layout(visual, known=batch.layouts)
    with Waits() as waits, ListUploads(waits.found):
        getattr(model, name).generate(visual, [[[1, 2], [3]], [[4]], []], width)
    assert waits.found == ["read"] * 2


@pytest.mark.parametrize("width", [1, 3])
def test_a_gpu_s_way_of_packing_and_checking_gives_the_same_texts(build, dates, monkeypatch, width):
    model, labels = (
        build("model.qa.max_tokens=20", "model.caption.max_tokens=20"),
        batch_of(dates).labels,
    )
    # So that texts end at different times, and between two checks.
    model.caption_head.to_logits.bias.data[model.caption_head.codec.end] += 1.2

    def outputs():
        texts = [(x.caption, x.answers) for x in model.predict(*dates, ASKED, width)]
        return texts, model(*dates, **labels).losses

    texts, losses = outputs()
    monkeypatch.setattr(beams, "_TOKENS_PER_CPU_CHECK", 8)
    monkeypatch.setattr(packing, "_CPU_LENGTH_STEP", 64)
    labels["layouts"] = None
    assert outputs()[0] == texts
    torch.testing.assert_close(outputs()[1], losses)


def test_jl1_s_lengths_meet_few_shapes():
    rng = Random(0)

    def texts(counts, prompt, target):
        lengths = (
            [round(1.3 * x * rng.uniform(0.5, 1.5)) for x in (prompt, target)]
            for _ in range(rng.choice(counts))
        )
        return [packing.Example([1] * asked, [2] * said) for asked, said in lengths]

    steps = [
        [texts(*kind) for _ in range(4)] for kind in [((3, 4), 1, 26), ((3, 4, 5), 11, 19)] * 150
    ]
    on_device, exact = (
        {packing.pack(x, to).ids.shape for x in steps} for to in (META, torch.device("cpu"))
    )
    assert len(on_device) <= 12 < len(exact)


@given(st.tuples(*[st.integers(1, 20)] * 4))
def test_pooling_equals_torch_s(sizes):
    x = torch.randn(2, 3, *sizes[:2], generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(average_pool(x, sizes[2:]), F.adaptive_avg_pool2d(x, sizes[2:]))
    assert torch.equal(max_pool(x, sizes[2:]), F.adaptive_max_pool2d(x, sizes[2:]))


def test_the_sentence_encoder_s_ready_mask_hides_the_padding(build):
    encoder, texts = build().qa_head.reader.sentences, ["Top?", "Where is the change?"]
    alone = torch.cat([encoder.embed([text]) for text in texts])
    torch.testing.assert_close(encoder.embed(texts), alone)
