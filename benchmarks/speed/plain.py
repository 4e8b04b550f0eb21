"""The default model used the plain way, and the stages between that and `changewise train`."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from changewise.data_modules.sampling.batches import Batch
from changewise.models.base import ChangeModel
from changewise.models.visual_tokens import Visual

_UNSCORED = -100


def backward(
    model: ChangeModel, batch: Batch, dice: float, encode_once: bool, answer_logits: bool
) -> Tensor:
    """The joint loss with one sample for each caption or question, and its gradients."""
    pairs = list(range(len(batch.ids)))
    of_caption = [pair for pair in pairs for _ in batch.captions[pair]]
    of_question = [pair for pair in pairs for _ in batch.questions[pair]]
    owners = of_caption + of_question
    encoded = pairs if encode_once else owners
    outputs, visual = model.encode(batch.before[encoded], batch.after[encoded])
    visual = outputs.with_layout(visual, truth=batch.masks[encoded])
    rows = owners if encode_once else list(range(len(owners)))
    captions = [[text] for row in batch.captions for text in row]
    questions = [[texts] for row in batch.questions for texts in row]
    for_captions, for_questions = (
        Visual(visual.change[part], visual.layout[part])
        for part in (rows[: len(captions)], rows[len(captions) :])
    )
    masks = model.mask_losses(outputs, batch.masks[encoded], None, dice)
    answers = model.qa_head if answer_logits else lambda *given: _answer_losses(model, *given)
    loss = (
        masks[[encoded.index(pair) for pair in pairs]].mean()
        + model.caption_head(for_captions, captions).mean()
        + answers(for_questions, questions).mean()
    )
    loss.backward()
    return loss.detach()


def _embed(model: ChangeModel, visual: Visual, ids: Tensor) -> Tensor:
    head = model.qa_head
    words = head.network.get_input_embeddings()(ids)
    return torch.cat([head.prefix(head.visual_prompt(visual)), words], dim=1)


def _answer_losses(
    model: ChangeModel, visual: Visual, questions: Sequence[Sequence[tuple[str, str]]]
) -> Tensor:
    """A padded batch through transformers' own causal mask, with logits at every position."""
    head, device = model.qa_head, visual.change.device
    texts = [(head.prompt(question), head.target(answer)) for ((question, answer),) in questions]
    ids = pad_sequence([torch.tensor(p + t[:-1]) for p, t in texts], batch_first=True)
    labels = [torch.tensor([_UNSCORED] * (len(p) - 1) + t) for p, t in texts]
    labels = pad_sequence(labels, batch_first=True, padding_value=_UNSCORED).to(device)
    logits = head.network(
        inputs_embeds=_embed(model, visual, ids.to(device)), use_cache=False
    ).logits
    labels = F.pad(labels, (logits.shape[1] - labels.shape[1], 0), value=_UNSCORED)
    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return losses.view_as(labels).sum(1) / (labels != _UNSCORED).sum(1)


@torch.no_grad()
def write(
    model: ChangeModel, before: Tensor, after: Tensor, questions: Sequence[str], cache: bool
) -> list[str]:
    """One pair's caption and answers, one at a time, each from a new encoding of the pair."""
    texts = []
    for question in [None, *questions]:
        outputs, visual = model.encode(before, after)
        visual = outputs.with_layout(visual)
        head = model.caption_head if question is None else model.qa_head
        prompt = [head.codec.start] if question is None else head.prompt(question)
        if cache:
            texts.append(head.generate(visual, [[prompt]], beams=1)[0][0])
            continue
        written: list[int] = []
        while len(written) < head.max_tokens:
            ids = torch.tensor([prompt + written], device=before.device)
            logits = _all_logits(model, visual, ids, is_caption=question is None)
            if (token := int(logits[-1].argmax())) == head.codec.end:
                break
            written.append(token)
        texts.append(head.codec.decode(written))
    return texts


def _all_logits(model: ChangeModel, visual: Visual, ids: Tensor, is_caption: bool) -> Tensor:
    if not is_caption:
        embeddings = _embed(model, visual, ids)
        return model.qa_head.network(inputs_embeds=embeddings, use_cache=False).logits[0]
    head, count = model.caption_head, ids.shape[1]
    causal = ids.new_ones(1, count, count, dtype=torch.bool).tril()
    positions = torch.arange(count, device=ids.device)[None]
    return head.next_logits(head.visual_prompt(visual), ids, positions, causal, causal[:, -1])
