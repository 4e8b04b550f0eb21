"""What training, evaluation and model folders need from any model.

Axes, here and in the other model files: B pairs, C bands, H x W pixels, h x w patches,
D features, T visual tokens, L text tokens.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import PreTrainedModel

from changewise.errors import ChangewiseError
from changewise.models.attention import choose_attention
from changewise.models.configs.base import ModelConfig
from changewise.models.layout import layout_weights
from changewise.models.losses import class_losses, mask_losses
from changewise.models.precision import Hardware
from changewise.models.views import VIEWS
from changewise.models.visual_tokens import Visual
from changewise.records import IGNORE, Legend, Prediction
from changewise.settings import Settings


class Normalisation(Settings):
    """Each band's mean and deviation over the training images, on a 0 to 1 scale."""

    mean: list[float]
    std: list[PositiveFloat]


@dataclass
class Outputs:
    """What one forward pass gives.

    `mask_logits` is (B, H, W). With a legend, `class_logits` is (B, classes, maps, H, W) over
    the classes other than "unchanged": it says what a pixel is, given that it changed.
    `embeddings` (B, D, h, w) are the features of change that all heads share. `losses` has one
    value for each pair's mask, each caption and each answer, and any further loss has one for each
    pair. `side_logits` carries any further logits to `mask_losses`.
    """

    mask_logits: Tensor | None = None
    class_logits: Tensor | None = None
    embeddings: Tensor | None = None
    losses: dict[str, Tensor] = field(default_factory=dict)
    #: Further logits that only the model's own `mask_losses` reads.
    side_logits: Sequence[Tensor] = ()

    def with_layout(
        self,
        visual: Visual | None,
        threshold: float = 0.5,
        truth: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Visual | None:
        """Give `visual` this mask's layout, or that of `truth` (B, H, W) where it has labels.

        Finding a layout takes a trip to the host, which one that is `known` saves.
        """
        if visual is None or self.mask_logits is None:
            return visual
        if known is not None:
            return replace(visual, layout=known)
        changed = self.mask_logits > _logit(threshold)
        if truth is not None:
            changed = torch.where(truth == IGNORE, changed, truth == 1)
        return replace(visual, layout=layout_weights(changed))

    def masks(self, threshold: float = 0.5) -> list[Prediction]:
        """Each pair's mask and classes, cut at a probability. Empty without a mask head."""
        if self.mask_logits is None:
            return []
        changed = self.mask_logits > _logit(threshold)
        predictions = [Prediction(mask) for mask in changed.cpu().numpy()]
        if self.class_logits is not None:
            classes = (self.class_logits.argmax(1) + 1) * changed[:, None]
            for prediction, maps in zip(predictions, classes.byte().cpu().numpy(), strict=True):
                prediction.classes = maps
        return predictions


def _logit(chance: float) -> float:
    return math.log(chance / (1 - chance))


class BaseNetwork(nn.Module):
    """A part built on another's network. If that is pretrained, its frozen tensors go unsaved."""

    network: nn.Module
    pretrained: bool

    @property
    def blocks(self) -> Sequence[nn.Module]:
        """A transformer's layers. In transformers, they are the list as long as its config says."""
        depth = getattr(getattr(self.network, "config", None), "num_hidden_layers", None)
        lists = (part for part in self.network.modules() if isinstance(part, nn.ModuleList))
        return next((list(blocks) for blocks in lists if len(blocks) == depth), [])


class ChangeModel(nn.Module, ABC):
    """Takes two dates, each (B, C, H, W) on a 0 to 1 scale, with NaN where there is no data."""

    mean: Tensor
    std: Tensor
    #: Whether, in training, the layout tokens come from the true mask where there is one.
    trains_on_true_layout = True
    #: Training sets this to `loss.dice`.
    dice_weight = 1.0
    #: Outside training, a mask is the mean over so many flips and turns of its pair.
    views = 1

    def __init__(
        self, config: ModelConfig, normalisation: Normalisation, legend: Legend | None
    ) -> None:
        super().__init__()
        self.tasks, self.legend = config.tasks, legend
        self.caption_head: Any = None
        self.qa_head: Any = None
        for name, values in normalisation:
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    @abstractmethod
    def encode(
        self, before: Tensor, after: Tensor, for_text: bool = True
    ) -> tuple[Outputs, Visual | None]:
        """Look at each pair once, and return its `Outputs` and its `Visual` tokens.

        The tokens may be None if the model has no text heads, or if `for_text` is false. The layout
        tokens are added afterwards.
        """

    def look(
        self, before: Tensor, after: Tensor, for_text: bool = True, views: int | None = None
    ) -> tuple[Outputs, Visual | None]:
        """As `encode`, with the logits averaged over the views. All else is the first view's."""
        outputs, visual = self.encode(before, after, for_text)
        views = 1 if self.training or outputs.mask_logits is None else views or self.views
        others = [
            (x, self.encode(x.apply(before), x.apply(after), False)[0]) for x in VIEWS[1:views]
        ]
        for name in ("mask_logits", "class_logits"):
            if others and (own := getattr(outputs, name)) is not None:
                total = sum((view.undo(getattr(seen, name)) for view, seen in others), own)
                setattr(outputs, name, total / views)
        return outputs, visual

    def part_of(self, parameter_name: str) -> str:
        """The key under `optimizer.lr` that a parameter learns at.

        It is the `lr_group` of the innermost module around it that declares one.
        """
        path = parameter_name
        while path := path.rpartition(".")[0]:
            if group := getattr(self.get_submodule(path), "lr_group", None):
                return group
        return "heads"

    def blocks(self) -> list[nn.Module]:
        """The repeated heavy parts, which are checkpointed or compiled if the config asks."""
        return []

    def shared_parameters(self) -> list[nn.Parameter]:
        """Those that every task's loss trains."""
        return []

    def load_starting_weights(self) -> None:
        """Read any weights that only a fresh run starts from."""

    def measure(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Take any statistics that a fresh model needs from a few batches of both dates."""

    def mask_losses(
        self, outputs: Outputs, masks: Tensor, classes: Tensor | None, dice: float
    ) -> Tensor:
        """Each pair's mask loss (B,), and zero for a pair with no label.

        `masks` is (B, H, W), `classes` is (B, maps, H, W), and `dice` is `loss.dice`.
        """
        assert outputs.mask_logits is not None
        losses = mask_losses(outputs.mask_logits, masks, dice)
        if outputs.class_logits is not None and classes is not None:
            losses = losses + class_losses(outputs.class_logits, classes)
        return losses

    def forward(
        self,
        before: Tensor,
        after: Tensor,
        captions: Sequence[Sequence[str]] = (),
        questions: Sequence[Sequence[tuple[str, str]]] = (),
        masks: Tensor | None = None,
        classes: Tensor | None = None,
        layouts: Tensor | None = None,
        ids: Sequence[str] = (),
    ) -> Outputs:
        """From pixels to mask logits, and to the loss of each task whose labels are given.

        Each pair has a list of captions, and one of (question, answer) tuples. `masks` is
        (B, H, W) and `classes` is (B, maps, H, W). `layouts` are the masks' `layout_weights`, if
        the loader has made them. `ids` are for a subclass with labels of its own.

        A mask is 0 for unchanged, 1 for changed and `IGNORE` for no label. The id of a window of a
        large scene ends in `@TOP,LEFT`. These labels follow the augmentation, but labels that you
        look up by id do not. For those, set `data.augment={flips:false,unchanged:0,crop_steps:0}`
        as far as they need it.

        A subclass may add `outputs.losses[NAME]` of shape (B,), with zero for a pair that has no
        label. It must do so in every call that has labels. `+loss.weights.NAME` weighs it, and it
        also trains in crop steps. `predict` writes only the three tasks' outputs, so call a further
        head on `outputs.embeddings` yourself.
        """
        outputs, visual = self.look(before, after, any(captions) or any(questions))
        if outputs.mask_logits is not None and masks is not None:
            outputs.losses["mask"] = self.mask_losses(outputs, masks, classes, self.dice_weight)
        # Reading its own mask, a text head would be taught to say what that mask does not show.
        truth, known = (masks, layouts) if self.trains_on_true_layout else (None, None)
        visual = outputs.with_layout(visual, truth=truth, known=known)
        if self.caption_head and any(captions):
            outputs.losses["caption"] = self.caption_head(visual, captions)
        if self.qa_head and any(questions):
            outputs.losses["qa"] = self.qa_head(visual, questions)
        return outputs

    def scores(self, before: Tensor, after: Tensor, **labels: Any) -> dict[str, Tensor]:
        """Further scores by name, each (B,) and NaN where undefined. `labels` are `forward`'s."""
        return {}

    @torch.no_grad()
    def predict(
        self,
        before: Tensor,
        after: Tensor,
        questions: Sequence[Sequence[str]] = (),
        beams: int = 1,
        threshold: float = 0.5,
    ) -> list[Prediction]:
        """A mask, a caption and the answers to its questions for each pair."""
        outputs, visual = self.look(before, after)
        predictions = outputs.masks(threshold) or [Prediction() for _ in before]
        unchanged_where_blank = torch.where(before[:, 0].isnan(), 0, IGNORE)
        visual = outputs.with_layout(visual, threshold, unchanged_where_blank)
        if self.caption_head:
            captions = self.caption_head.describe(visual, beams)
            for prediction, caption in zip(predictions, captions, strict=True):
                prediction.caption = caption
        if self.qa_head and any(questions):
            rows = self.qa_head.answer(visual, questions, beams)
            for prediction, answers in zip(predictions, rows, strict=True):
                prediction.answers = answers
        return predictions

    def stack_dates(self, before: Tensor, after: Tensor) -> Tensor:
        """Normalise both dates into one batch (2B, C, H, W) with no NaN, the earlier date first."""
        if before.shape[1] != len(self.mean):
            raise ChangewiseError(
                f"The model was trained on images with {len(self.mean)} bands, and these have "
                f"{before.shape[1]}. Use data with the same bands."
            )
        images = ((torch.cat([before, after]) - self.mean) / self.std).nan_to_num(0.0)
        return images.contiguous(memory_format=torch.channels_last)

    def trained_state(self) -> dict[str, Tensor]:
        """Every tensor that cannot be had again from a base model."""
        return {
            name: value.full_tensor() if isinstance(value, DTensor) else value
            for name, value in self._own_state().items()
        }

    def load_trained_state(self, state: dict[str, Tensor], source: object) -> None:
        """Load what `trained_state` gave. A missing, extra or misshapen tensor is an error."""
        own = self._own_state()
        # Older files have adapters on layers that never run. Still at zero, they change nothing.
        zeros = (x for x in state.keys() - own.keys() if ".lora_B." in x and not state[x].any())
        idle = tuple(name.partition(".lora_B.")[0] + ".lora_" for name in zeros)
        state = {name: value for name, value in state.items() if not name.startswith(idle)}
        expected = {name: value.shape for name, value in own.items()}
        found = {name: value.shape for name, value in state.items()}
        if wrong := sorted({name for name, _ in expected.items() ^ found.items()}):
            raise ChangewiseError(
                f"{source} does not fit its model: {len(wrong)} tensors are missing, extra or of "
                f"another shape, such as {wrong[0]}. Use the weights saved with this config."
            )
        shards = {
            name: distribute_tensor(state[name], x.device_mesh, x.placements, src_data_rank=None)
            for name, x in own.items()
            if isinstance(x, DTensor)
        }
        self.load_state_dict(state | shards, strict=False)

    def to_hardware(self, hardware: Hardware) -> Self:
        """Move to the device, in the form that runs fastest there."""
        # Frozen matrices are held in the compute format, so that autocast need not copy them.
        for _, tensor in self._borrowed_tensors():
            dtype = hardware.dtype if tensor.ndim == 2 else torch.float32
            if tensor.is_floating_point() and tensor.dtype != dtype:
                tensor.data = tensor.data.to(dtype)
        for part in self.modules():
            if isinstance(part, PreTrainedModel):
                choose_attention(part, fused=not (hardware.device.type == "cpu" and hardware.mixed))
        return self.to(hardware.device)

    def _own_state(self) -> dict[str, Tensor]:
        borrowed = {name for name, _ in self._borrowed_tensors()}
        return {name: value for name, value in self.state_dict().items() if name not in borrowed}

    def _borrowed_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for prefix, part in self.named_modules():
            if isinstance(part, BaseNetwork) and part.pretrained:
                state = part.network.state_dict(prefix=f"{prefix}.network.", keep_vars=True)
                yield from ((name, x) for name, x in state.items() if not x.requires_grad)
