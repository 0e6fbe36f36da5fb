"""A trained CNN, autoencoder or belief network as a descriptor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from cbidr_sql.images.picture import Display
from extractor_worker.extractors.mammogram.networks import Convolutional, Stack
from extractor_worker.extractors.mammogram.preparation import VERSION
from extractor_worker.extractors.mammogram.steps import LesionCrop, Thumbnail


@dataclass(frozen=True)
class Deep:
    step: LesionCrop | Thumbnail
    fingerprint: str
    network: torch.nn.Module

    def describe(self, inputs: Sequence[Display]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return np.asarray(self.network(torch.from_numpy(np.stack(inputs))))


def step(options: dict[str, Any]) -> LesionCrop | Thumbnail:
    """The CNN has a "finder", and the others have their "layers"."""
    equalised = options["equalised"]
    return LesionCrop(options["finder"], equalised) if "finder" in options else Thumbnail(equalised)


def make(options: dict[str, Any], model: bytes) -> Deep:
    network = Convolutional() if "finder" in options else Stack(options["layers"])
    network.load_state_dict(safetensors.torch.load(model))
    return Deep(step(options), f"mammogram-{VERSION}-{options['digest']}", network.eval())
