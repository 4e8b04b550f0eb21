"""Constrained decoding: llguidance holds even a tiny local model to the reply's JSON schema."""

import hashlib
import inspect
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import llguidance.hf
import numpy as np
import torch
import transformers
from llguidance import LLMatcher

from changewise.errors import ChangewiseError
from changewise.language.hub import LOCAL_ONLY
from changewise.safety import SAFE_LOADING
from changewise.tools.chat.messages import CutOff, Image, NoReply, Request

#: None is transformers' own choice of attention, in place of a kernel that the config names.
_LOADING = SAFE_LOADING | {"attn_implementation": None}
#: The first has replaced the others in transformers.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
#: Some processors enlarge every image to cut it into 17 tiles. Up to this side, one holds it all.
_ONE_TILE = 512
#: One layout, so that the model is never asked for whitespace.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class ConstrainedDecoder:
    def __init__(self, name: str, folder: Path, closed: threading.Event) -> None:
        self._name, self._closed = name, closed
        try:
            self._load(folder)
        except Exception as error:  # transformers, safetensors and tokenizers each have their own
            cause = str(error).strip().partition("\n")[0]
            raise ChangewiseError(
                f"Cannot load {name} as a chat model: {cause}\n"
                "Choose another, or serve it and give its endpoint."
            ) from error
        if not self._processor.chat_template:
            raise ChangewiseError(f"{name} has no chat template. Choose an instruct model.")
        self._context = getattr(self.model.config.get_text_config(), "max_position_embeddings", 0)
        takes = inspect.signature(self.model.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        #: The last prompt's images and their encoding, which can cost more than all its words.
        self._last_images: tuple[list[Image], Any] = [], None

    def _load(self, folder: Path) -> None:
        config = transformers.AutoConfig.from_pretrained(folder, **LOCAL_ONLY)
        self._sees = hasattr(config, "vision_config")
        reader = transformers.AutoProcessor if self._sees else transformers.AutoTokenizer
        self._processor = reader.from_pretrained(folder, **LOCAL_ONLY)
        tokenizer = self._processor.tokenizer if self._sees else self._processor
        self._vocabulary = llguidance.hf.from_tokenizer(tokenizer)
        spellings = (self._vocabulary.decode_bytes([n]) for n in range(self._vocabulary.vocab_size))
        self._quotes = np.flatnonzero([b'"' in token and b"\\" not in token for token in spellings])
        kind = "AutoModelForImageTextToText" if self._sees else "AutoModelForCausalLM"
        device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
        model = getattr(transformers, kind).from_pretrained(folder, dtype=dtype, **_LOADING)
        self.model = model.to(device).eval()

    def generate(self, request: Request[Any], max_tokens: int) -> str:
        """Tokens that the schema dictates are fed in one pass, which `model.generate` cannot do."""
        matcher = LLMatcher(self._vocabulary, reply_grammar(request), log_level=0)
        prompt, output = self.read_prompt(request)
        # Seeded by the prompt too, or every prompt of a repeat would get the same draws.
        seed = hashlib.sha256(f"{request.repeat} {[prompt]}".encode()).hexdigest()
        random = torch.Generator().manual_seed(int(seed[:15], 16))
        reply: list[int] = []
        chosen: list[int] = []
        for _ in range(max_tokens + 1):
            matcher.consume_tokens(forced := matcher.compute_ff_tokens())
            reply += (unread := chosen + forced)
            if matcher.is_error():
                raise NoReply(f"the reply's schema cannot be followed: {matcher.get_error()}")
            if matcher.is_stopped():
                return self._vocabulary.decode_str(reply)
            if unread:
                name = next(key for key in _CACHE_NAMES if key in output)
                inputs = {"input_ids": torch.tensor([unread]), name: output[name]}
                output = self._forward(inputs, len(prompt) + len(reply))
            logits = self._constrain(output.logits[0, -1].float().cpu(), matcher)
            chosen = [_sample(logits, request.temperature, random)]
            matcher.consume_tokens(chosen)
        raise CutOff

    def _constrain(self, logits: torch.Tensor, matcher: LLMatcher) -> torch.Tensor:
        mask = np.frombuffer(matcher.compute_logit_bias(), np.uint8)
        allowed = np.flatnonzero(mask[: len(logits)])
        # A small model ends a text with a line break or its end token. Merely refused those, it
        # would ramble on, so it gets only the tokens that close the string.
        closing = np.intersect1d(allowed, self._quotes)
        if len(closing) and int(logits.argmax()) not in allowed:
            allowed = closing
        constrained = torch.full_like(logits, -torch.inf)
        constrained[allowed] = logits[allowed]
        return constrained

    def read_prompt(self, request: Request[Any]) -> tuple[list[int], Any]:
        """Its tokens, and the model's output after them."""
        if request.images and not self._sees:
            raise ChangewiseError(f"{self._name} reads no images. Choose a vision-language model.")
        content: Any = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in request.parts
        ]
        content = content if self._sees else "\n".join(map(str, request.parts))
        prompt = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        inputs = self._processor(
            text=prompt, add_special_tokens=False, return_tensors="pt", **self._images(request)
        )
        inputs, (images, encoded) = dict(inputs), self._last_images
        if encoded is not None and images == request.images:
            del inputs["pixel_values"]
            inputs["mm_encoder_outputs"] = {"image": encoded}
        tokens = inputs["input_ids"][0].tolist()
        output = self._forward(inputs, len(tokens))
        self._last_images = request.images, getattr(output, "image_outputs", None)
        return tokens, output

    def _images(self, request: Request[Any]) -> dict[str, Any]:
        if not (images := [image.open() for image in request.images]):
            return {}
        splits = getattr(self._processor.image_processor, "do_image_splitting", False)
        small = all(max(image.size) <= _ONE_TILE for image in images)
        return {"images": [images]} | ({"do_image_splitting": False} if splits and small else {})

    @torch.inference_mode()
    def _forward(self, inputs: dict[str, Any], length: int) -> Any:
        if self._closed.is_set():
            raise NoReply("stopped")
        if 0 < self._context < length:
            raise NoReply(f"the text is longer than the model's {self._context:,} tokens")
        moved = {
            name: value.to(
                self.model.device, self.model.dtype if value.is_floating_point() else None
            )
            for name, value in inputs.items()
            if isinstance(value, torch.Tensor)
        }
        return self.model(**inputs | moved, use_cache=True, **self._options)


def _sample(logits: torch.Tensor, temperature: float, random: torch.Generator) -> int:
    if not temperature:
        return int(logits.argmax())
    return int(torch.multinomial((logits / temperature).softmax(-1), 1, generator=random))


def reply_grammar(request: Request[Any]) -> str:
    """The request's schema, with each of its frames as the pattern of a string."""
    root = request.schema

    def framed(schema: Mapping[str, Any], path: tuple[str, ...]) -> Mapping[str, Any]:
        if "$ref" in schema:
            return framed(root["$defs"][schema["$ref"].rpartition("/")[2]], path)
        if "items" in schema:
            return {**schema, "items": framed(schema["items"], path)}
        if fields := schema.get("properties"):
            return {**schema, "properties": {k: framed(v, (*path, k)) for k, v in fields.items()}}
        if frame := request.frames.get(".".join(path)):
            start, _, end = frame.partition("{}")
            gap = r'[^"\n.?!]{1,200}' if end else r'[^"\n]+'
            return {**schema, "pattern": f"^{re.escape(start)}{gap}{re.escape(end)}$"}
        return schema

    return LLMatcher.grammar_from_json_schema(dict(framed(root, ())), _LAYOUT)
