"""Running a local text or vision model token by token, so that its reply can be steered."""

import hashlib
import inspect
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from changewise.errors import ChangewiseError
from changewise.language.hub import LOCAL_ONLY
from changewise.safety import SAFE_LOADING
from changewise.tools.chat.messages import CutOff, Image, NoReply, Request

#: None is transformers' own choice of attention, in place of a kernel that the config names.
_LOADING = SAFE_LOADING | {"attn_implementation": None}
#: Some processors enlarge every image to cut it into 17 tiles. Up to this side, one holds it all.
_ONE_TILE = 512


class Network:
    def __init__(self, name: str, folder: Path, max_tokens: int) -> None:
        self.name, self.max_tokens = name, max_tokens
        try:
            self._load(folder)
        except Exception as error:  # transformers, safetensors and tokenizers each have their own
            cause = str(error).strip().partition("\n")[0]
            raise ChangewiseError(
                f"Cannot load {name} as a chat model: {cause}\n"
                "Choose another, or serve it and give its endpoint."
            ) from error
        if not self.processor.chat_template:
            raise ChangewiseError(f"{name} has no chat template. Choose an instruct model.")
        ends = self.model.generation_config.eos_token_id
        self.ends = {*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id}
        self.positions = getattr(self.model.config.get_text_config(), "max_position_embeddings", 0)
        takes = inspect.signature(self.model.forward).parameters
        self.options = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        #: The last prompt's images and their encoding, which can cost more than all its words.
        self._seen: tuple[list[Image], Any] = [], None

    def _load(self, folder: Path) -> None:
        config = transformers.AutoConfig.from_pretrained(folder, **LOCAL_ONLY)
        self.sees = hasattr(config, "vision_config")
        reader = transformers.AutoProcessor if self.sees else transformers.AutoTokenizer
        self.processor = reader.from_pretrained(folder, **LOCAL_ONLY)
        self.tokenizer = self.processor.tokenizer if self.sees else self.processor
        kind = "AutoModelForImageTextToText" if self.sees else "AutoModelForCausalLM"
        device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
        model = getattr(transformers, kind).from_pretrained(folder, dtype=dtype, **_LOADING)
        self.model = model.to(device).eval()

    def start(self, request: Request[Any], stopped: threading.Event) -> "Continuation":
        if request.images and not self.sees:
            raise ChangewiseError(f"{self.name} reads no images. Choose a vision-language model.")
        content: Any = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in request.parts
        ]
        content = content if self.sees else "\n".join(map(str, request.parts))
        prompt = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        inputs = self.processor(
            text=prompt, add_special_tokens=False, return_tensors="pt", **self._images(request)
        )
        inputs, (images, encoded) = dict(inputs), self._seen
        if encoded is not None and images == request.images:
            del inputs["pixel_values"]
            inputs["mm_encoder_outputs"] = {"image": encoded}
        continuation = Continuation(self, inputs, request, stopped)
        self._seen = request.images, continuation.encoded_images
        return continuation

    def _images(self, request: Request[Any]) -> dict[str, Any]:
        if not (images := [image.open() for image in request.images]):
            return {}
        splits = getattr(self.processor.image_processor, "do_image_splitting", False)
        small = all(max(image.size) <= _ONE_TILE for image in images)
        return {"images": [images]} | ({"do_image_splitting": False} if splits and small else {})


class Continuation:
    """One reply in the making: a `forms.Writer`."""

    def __init__(
        self,
        network: Network,
        prompt: dict[str, Any],
        request: Request[Any],
        stopped: threading.Event,
    ) -> None:
        self._network, self._request, self._stopped = network, request, stopped
        self._past: Any = None
        self._length = 0
        self._logits = torch.empty(0)
        self._unread: list[int] = []
        # Seeded by the prompt too, or every prompt of a repeat would get the same draws.
        seed = hashlib.sha256(f"{request.repeat} {prompt['input_ids'].tolist()}".encode())
        self._random = torch.Generator().manual_seed(int(seed.hexdigest()[:15], 16))
        self.encoded_images = getattr(self._forward(prompt), "image_outputs", None)

    def write(self, text: str) -> None:
        self._unread += self._encode(text)

    def choose(self, options: Sequence[str]) -> int:
        left = dict(enumerate(map(self._encode, options)))
        while len(left) > 1:
            allowed = sorted({tokens[0] for tokens in left.values()})
            token = allowed[self._pick(self._next_logits()[allowed]) if allowed[1:] else 0]
            self._unread.append(token)
            left = {i: tokens[1:] for i, tokens in left.items() if tokens[0] == token}
        [(chosen, rest)] = left.items()
        self._unread += rest
        return chosen

    def free_text(self, stop: str) -> str:
        tokens: list[int] = []
        text = ""
        for _ in range(self._network.max_tokens):
            if (token := self._pick(self._next_logits())) in self._network.ends:
                return text
            tokens.append(token)
            text = self._network.tokenizer.decode(tokens, skip_special_tokens=True)
            if ends := [text.index(character) for character in stop if character in text]:
                return text[: min(ends)]
            self._unread.append(token)
        raise CutOff

    def _encode(self, text: str) -> list[int]:
        return self._network.tokenizer.encode(text, add_special_tokens=False)

    def _pick(self, logits: torch.Tensor) -> int:
        if not self._request.temperature:
            return int(logits.argmax())
        chances = (logits / self._request.temperature).softmax(-1)
        return int(torch.multinomial(chances, 1, generator=self._random))

    def _next_logits(self) -> torch.Tensor:
        if self._unread:
            tokens, self._unread = torch.tensor([self._unread]), []
            self._forward({"input_ids": tokens})
        return self._logits

    @torch.inference_mode()
    def _forward(self, inputs: dict[str, Any]) -> Any:
        network, model = self._network, self._network.model
        self._length += inputs["input_ids"].shape[1]
        if self._stopped.is_set():
            raise NoReply("stopped")
        if 0 < network.positions < self._length:
            raise NoReply(f"the text is longer than the model's {network.positions:,} tokens")
        inputs = inputs | {
            name: value.to(model.device, model.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
            if isinstance(value, torch.Tensor)
        }
        output = model(**inputs, cache=self._past, use_cache=True, **network.options)
        self._past, self._logits = output.cache, output.logits[0, -1].float().cpu()
        return output
