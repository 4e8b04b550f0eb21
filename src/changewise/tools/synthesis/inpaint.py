"""Stage 3 by a diffusers inpainting pipeline, which paints the blended change over."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from changewise.data_modules.files.images import for_display
from changewise.errors import ChangewiseError
from changewise.tools.synthesis.render import blended

log = logging.getLogger(__name__)

#: Below 1, the blended change still guides colour and layout.
_STRENGTH = 0.75
_STEPS = 30


class Inpainter:
    """`name` is a hub id or a folder, with safetensors weights and no code of its own."""

    def __init__(self, name: str) -> None:
        import torch
        from diffusers import AutoPipelineForInpainting

        folder, has_gpu = Path(name).expanduser(), torch.cuda.is_available()
        try:
            self._pipeline = AutoPipelineForInpainting.from_pretrained(
                str(folder) if folder.is_dir() else name,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float16 if has_gpu else torch.float32,
            ).to("cuda" if has_gpu else "cpu")
        except Exception as error:  # diffusers passes on the errors of every library under it
            cause = str(error).strip().partition("\n")[0]
            raise ChangewiseError(
                f"Cannot load {name} as an inpainting pipeline: {cause}\nGive a diffusers hub id "
                "or folder with .safetensors weights, or leave out --inpainter."
            ) from error
        self._pipeline.set_progress_bar_config(disable=True)

    def repaint(
        self, image: np.ndarray, region: np.ndarray, decoy: np.ndarray, subject: str, seed: int
    ) -> np.ndarray:
        """The `decoy` takes the pipeline's copy of unchanged ground, with the same artefacts."""
        import torch

        result = self._pipeline(
            prompt=f"a satellite image of {subject}, seen from above",
            image=Image.fromarray(for_display(image)),
            mask_image=Image.fromarray(region.astype(np.uint8) * 255),
            strength=_STRENGTH,
            num_inference_steps=_STEPS,
            generator=torch.Generator().manual_seed(seed),
        )
        if any(getattr(result, "nsfw_content_detected", None) or ()):
            log.warning("The pipeline's filter blanked an image, which keeps its blended change.")
            return image
        picture = result.images[0].convert("RGB").resize(region.shape, Image.Resampling.LANCZOS)
        # The seam leans outwards, to keep thin shapes.
        alpha = np.minimum(1.3 * ndimage.gaussian_filter(np.float32(region | decoy), 0.8), 1)
        return blended(image, np.asarray(picture, np.float32) / 255, alpha)
