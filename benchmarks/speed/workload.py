"""JL1's workload on made-up pairs, and models that are ready to work on it.

A pair has 3 or 4 captions of about 26 words, and 4 questions of 11 words with answers of 19.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from random import Random

import torch
from torch import nn

from changewise import compose
from changewise.config.schema import RunConfig
from changewise.data_modules.sampling.batches import Batch
from changewise.models.base import ChangeModel, Normalisation
from changewise.models.blueprint import Blueprint
from changewise.models.precision import Hardware
from changewise.models.pretrained import pin_revisions
from changewise.models.text.vocabulary import Vocabulary
from changewise.training.optimizer import make_optimizer, set_rates

MASK_ONLY = ("loss.weights.caption=0", "loss.weights.qa=0")
CAPTION_WORDS, QUESTION_WORDS, ANSWER_WORDS, QUESTIONS = 26, 11, 19, 4
#: The plain way has none of these, and the stages' losses and texts must be the same.
_AS_PLAIN = (
    "model.caption.dropout=0", "model.qa.reader=null", "model.caption.no_repeat=0",
    "model.qa.no_repeat=0",
)  # fmt: skip
#: The default model's blocks, with no download. The language model's vocabulary is then small, and
#: frozen weights stay in fp32, so the gains differ from the real model's.
RANDOM_WEIGHTS = (
    *(f"model.{part}.pretrained=false" for part in ("encoder", "detail", "qa")),
    "model.encoder.name=dinov2",
    "model.encoder.options={hidden_size:384,num_attention_heads:6,image_size:518}",
    "model.detail.name=resnet18",
    "model.qa.name=llama",
    "model.qa.options={hidden_size:576,intermediate_size:1536,num_hidden_layers:30,"
    "num_attention_heads:9,num_key_value_heads:3}",
)
_WORDS = (
    "the a of in and with to has been were is on new large small several bare green farmland "
    "buildings road houses water forest land area upper lower left right central part scene "
    "replaced built cleared appears while remains unchanged along near between vegetation "
    "construction residential industrial fields roofs"
)


def _sentence(rng: Random, words: int, mark: str = ".") -> str:
    """Lengths vary by a quarter each way, so that padding costs what it does on real text."""
    count = round(words * rng.uniform(0.75, 1.25))
    return " ".join(rng.choices(_WORDS.split(), k=count)).capitalize() + mark


@dataclass
class Trainee:
    """One model's optimiser step, from the parts that `changewise train` uses."""

    model: ChangeModel
    config: RunConfig
    hardware: Hardware
    batch: Batch

    def __post_init__(self) -> None:
        self.model.dice_weight = self.config.loss.dice
        self.optimizer = make_optimizer(
            self.model, nn.Module(), self.config.optimizer, self.hardware
        )
        # At a rate of zero the work is the same, and every contender keeps the same weights.
        set_rates(self.optimizer.param_groups, self.config.optimizer.lr, 0.0)

    def backward(self) -> torch.Tensor:
        with self.hardware.autocast():
            losses = self.model(self.batch.before, self.batch.after, **self.batch.labels).losses
        loss = torch.stack([each.mean() for each in losses.values()]).sum()
        loss.backward()
        return loss.detach()

    def step(self, backward: Callable[[], torch.Tensor] | None = None) -> float:
        self.model.train()
        self.optimizer.zero_grad()
        loss = (backward or self.backward)()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return float(loss)


@dataclass
class Workload:
    side: int
    pairs: int
    accelerator: str
    #: Overrides for the joint model, which the baselines do not get.
    joint: tuple[str, ...] = field(default_factory=tuple)

    @cached_property
    def batch(self) -> Batch:
        rng, generator = Random(0), torch.Generator().manual_seed(0)
        dates = torch.rand(2, self.pairs, self.side, self.side, 3, generator=generator)
        before, after = dates.permute(0, 1, 4, 2, 3).to(Hardware.choose(self.accelerator).device)
        captions = [
            [_sentence(rng, CAPTION_WORDS) for _ in range(3 + i % 2)] for i in range(self.pairs)
        ]
        questions = [
            [
                (_sentence(rng, QUESTION_WORDS, "?"), _sentence(rng, ANSWER_WORDS))
                for _ in range(QUESTIONS)
            ]
            for _ in range(self.pairs)
        ]
        masks = (before[:, 0] > 0.8).byte()
        return Batch(
            list(map(str, range(self.pairs))), before, after, masks, None, captions, questions
        )

    def trainer(self, precision: str, *overrides: str) -> Trainee:
        own = (
            ()
            if any(word.startswith("model=") for word in overrides)
            else (*self.joint, *_AS_PLAIN)
        )
        config = compose(["data=generated", *own, *overrides])
        hardware = Hardware.choose(self.accelerator, precision)
        rng = Random(1)
        texts = [_sentence(rng, CAPTION_WORDS) for _ in range(200)]
        vocabulary = Vocabulary.learn(texts, config.model.vocabulary_size)
        normalisation = Normalisation(mean=[0.5] * 3, std=[0.25] * 3)
        torch.manual_seed(0)
        model = Blueprint(pin_revisions(config.model), normalisation, vocabulary).build(hardware)
        return Trainee(model, config, hardware, self.batch)
