"""An image-text model such as SigLIP, as unit vectors."""

import threading
from collections.abc import Sequence

import numpy as np
import PIL.Image
import torch
import transformers

from changewise.errors import ChangewiseError
from changewise.language.hub import LOCAL_ONLY, checked_folder
from changewise.safety import SAFE_LOADING


class Encoder:
    def __init__(self, name: str, setting: str) -> None:
        advice = f"Give {setting} a SigLIP model or folder."
        folder = checked_folder(name, advice)
        try:
            model = transformers.AutoModel.from_pretrained(
                folder, dtype=torch.float32, **SAFE_LOADING
            )
            self._positions = model.config.text_config.max_position_embeddings
            self._pictures = transformers.AutoImageProcessor.from_pretrained(folder, **LOCAL_ONLY)
            # SigLIP's own class needs sentencepiece, and tokenizer.json does not.
            self._words = transformers.PreTrainedTokenizerFast.from_pretrained(folder, **LOCAL_ONLY)
        except Exception as error:  # transformers, safetensors and tokenizers each have their own
            cause = str(error).strip().partition("\n")[0]
            raise ChangewiseError(
                f"Cannot load {name} as an image-text model: {cause}\n{advice}"
            ) from error
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self._lock = threading.Lock()

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """(N, D). SigLIP reads the last position, so texts are padded as in its training."""
        padding = {"padding": "max_length", "max_length": self._positions, "truncation": True}
        ids = self._words(list(texts), return_tensors="pt", **padding)["input_ids"]
        return self._embed("get_text_features", ids)

    def images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """(N, D), from 8-bit (H, W, 3) images."""
        pictures = [PIL.Image.fromarray(image) for image in images]
        pixels = self._pictures(images=pictures, return_tensors="pt")["pixel_values"]
        return self._embed("get_image_features", pixels)

    def _embed(self, method: str, inputs: torch.Tensor) -> np.ndarray:
        with self._lock, torch.inference_mode():
            vectors = getattr(self._model, method)(inputs.to(self._model.device)).pooler_output
        return torch.nn.functional.normalize(vectors, dim=-1).cpu().numpy()
