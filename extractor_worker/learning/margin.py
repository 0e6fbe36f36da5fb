"""Fine-tuning a network with margin loss (Wu et al., 2017), in stages: patches first, then whole images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_metric_learning.losses import MarginLoss

from extractor_worker.extractors.torch_networks import Backbone
from extractor_worker.learning import loop
from extractor_worker.learning.cases import Rows

DECAY, DECAY_EVERY = 0.7, 10  # the learning rate falls by 30% every ten epochs


@dataclass(frozen=True)
class Stage:
    """`pictures` is cases x views x side x side x 3. Each epoch shows one view of each case."""

    name: str
    pictures: NDArray[np.uint8]
    labels: Rows
    epochs: int


def train(backbone: Backbone, stages: Sequence[Stage], settings: loop.Settings, progress: loop.Progress) -> bytes:
    """The network's weights as safetensors."""
    device, margin = loop.device(), MarginLoss(learn_beta=True)
    model = torch.nn.ModuleDict({"backbone": backbone, "loss": margin}).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(stage: Stage, rows: Rows, random: np.random.Generator) -> Any:
        pictures = stage.pictures[rows, random.integers(stage.pictures.shape[1], size=len(rows))]
        features = backbone(torch.from_numpy(np.array(pictures)).to(device))
        return margin(features, torch.from_numpy(stage.labels[rows]).to(device))

    steps = [loop.Stage(stage.name, len(stage.labels), stage.epochs, partial(loss, stage), _pace) for stage in stages]
    loop.train(model, steps, settings, progress)
    return loop.to_bytes(backbone.network.state_dict())


def _pace(epoch: int) -> float:
    return DECAY ** (epoch // DECAY_EVERY)
