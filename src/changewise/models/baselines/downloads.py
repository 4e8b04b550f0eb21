"""The pretrained backbones that the baselines' papers start from."""

import logging
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.utils import httpx

from changewise.errors import ChangewiseError
from changewise.files import atomic_path

log = logging.getLogger(__name__)

OR_AT_RANDOM = "or add model.encoder.pretrained=false to start at random"
#: How torch's two formats begin. A proxy's login page does not, and must not be cached.
_MAGIC = (b"PK", b"\x80")


@dataclass(frozen=True)
class PublishedBackbone:
    name: str
    url: str

    def fetch(self) -> Path:
        """Its file in the Hugging Face cache, downloaded on first use."""
        folder = Path(constants.HF_ASSETS_CACHE).expanduser() / "changewise" / self.name
        path = folder / self.url.rpartition("/")[2]
        try:
            if not path.is_file():
                self._download(path)
        except (httpx.HTTPError, OSError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ChangewiseError(  # on one line, which is what a sweep shows
                f"Cannot download {self.name}, which this model starts from: {cause}. "
                f"Get {self.url} and add model.weights=FILE, {OR_AT_RANDOM}."
            ) from error
        return path

    def _download(self, path: Path) -> None:
        log.info("Downloading %s from %s", self.name, self.url)
        # The hub's client obeys HF_HUB_OFFLINE, and sends no token unless it is given one.
        with get_session().stream("GET", self.url, timeout=60) as reply:
            content = reply.raise_for_status().read()
        if not content.startswith(_MAGIC):
            raise OSError("The reply is not a weight file.")
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)


SEGFORMER_B2 = PublishedBackbone(
    "SegFormer-B2",
    hf_hub_url(
        "nvidia/segformer-b2-finetuned-ade-512-512",
        "pytorch_model.bin",
        revision="de01bae28967510f9ddd496c60a969357195400c",
    ),
)
X3D_L = PublishedBackbone(
    "X3D-L", "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/X3D_L.pyth"
)
