"""Two-phase fine-tuning with binary cross-entropy: a new last layer alone, then with the network's last stage.

What stays frozen gives the same maps in every epoch and for every branch, so it runs once for each picture.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits

from extractor_worker.extractors.torch_networks import Classifiers
from extractor_worker.learning import loop
from extractor_worker.learning.cases import Floats, Rows

PICTURES_AT_ONCE = 16


@dataclass(frozen=True)
class Phases:
    head_epochs: int
    epochs: int
    slowing: float  # the learning rate's factor in the second phase


def frozen_maps(
    model: Classifiers,
    pictures: NDArray[np.uint8],
    allocate: Callable[[tuple[int, ...]], Floats],
    report: Callable[[float, str], None],
) -> Floats:
    model.to(loop.device()).eval()
    with torch.no_grad():
        maps = allocate((len(pictures), *model.maps(_on_device(pictures[:1])).shape[1:]))
        for part in _parts(len(pictures)):
            report(part.start / len(pictures), "running the frozen layers")
            maps[part] = model.maps(_on_device(pictures[part])).cpu().numpy()
    return maps


def train(
    model: Classifiers,
    maps: Floats,
    marks: Sequence[Floats],
    phases: Phases,
    settings: loop.Settings,
    progress: loop.Progress,
) -> None:
    """Each branch learns its own `marks`. They share no trained weight, so each learns as if it were alone."""
    targets = [_on_device(own) for own in marks]
    with torch.no_grad():
        pooled = torch.cat([model.tails[0](_on_device(maps[part])) for part in _parts(len(maps))])
        for head, own in zip(model.heads, targets, strict=True):
            head.weight.zero_()
            head.bias.copy_(own.mean(dim=0).logit(eps=1e-3))  # it starts at each concept's frequency

    def loss(logits: Sequence[torch.Tensor], rows: Rows) -> Any:
        pairs = zip(logits, targets, strict=True)
        return sum(binary_cross_entropy_with_logits(own, target[rows]) for own, target in pairs)

    def of_heads(rows: Rows, _random: np.random.Generator) -> Any:
        return loss([head(pooled[rows]) for head in model.heads], rows)

    def of_branches(rows: Rows, _random: np.random.Generator) -> Any:
        return loss(model.logits(_on_device(maps[rows])), rows)

    stages = [
        loop.Stage("the last layer", len(maps), phases.head_epochs, of_heads),
        loop.Stage("the last stage", len(maps), phases.epochs, of_branches, lambda _: phases.slowing),
    ]
    loop.train(torch.nn.ModuleList([model.tails, model.heads]), stages, settings, progress)


def probabilities(model: Classifiers, maps: Floats) -> Floats:
    with torch.no_grad():
        return np.vstack([model.probabilities(_on_device(maps[part])).cpu().numpy() for part in _parts(len(maps))])


def _parts(count: int) -> Iterator[slice]:
    return (slice(start, start + PICTURES_AT_ONCE) for start in range(0, count, PICTURES_AT_ONCE))


def _on_device(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(np.array(array)).to(loop.device())
