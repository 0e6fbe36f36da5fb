"""A trained WSSLN as a descriptor, and as a scorer of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load

from extractor_worker.extractors.lung.encoders import PARTS, Encoder
from extractor_worker.extractors.lung.pairs import SIZES, PairNetworks
from extractor_worker.extractors.lung.views import PREPARATION, LungView, View

PIXELS_AT_ONCE = 2**19


def networks(side: int, size: str, part: str = "both") -> torch.nn.ModuleDict:
    """For "both", the two encoders and the pair networks; else that one encoder."""
    model = torch.nn.ModuleDict({name: Encoder(name, side, SIZES[size]) for name in PARTS if part in (name, "both")})
    if part == "both":
        model["pairs"] = PairNetworks(side, SIZES[size])
    model.to(memory_format=torch.channels_last)
    return model


def as_slices(views: Sequence[View] | View) -> torch.Tensor:
    return torch.from_numpy(np.array(views)) / 255


@dataclass(frozen=True)
class Trained:
    model: torch.nn.ModuleDict
    step: LungView
    fingerprint: str

    @torch.inference_mode()
    def describe(self, inputs: Sequence[View]) -> NDArray[np.float32]:
        """At unit length. With both parts, a squared distance is the mean of theirs."""
        slices = as_slices(inputs)
        parts = [self.model[name](slices) for name in PARTS if name in self.model]
        return np.asarray(torch.cat(parts, 1) / len(parts) ** 0.5)

    @torch.inference_mode()
    def similarities(self, query: View, others: Sequence[View] | View) -> NDArray[np.float64]:
        """For each of `others`, its contour and its detail similarity to the query."""
        at_once, scores = PIXELS_AT_ONCE // self.step.side**2, [np.empty((0, 2))]
        for start in range(0, len(others), at_once):
            slices = as_slices(others[start : start + at_once])
            scores.append(self.model["pairs"](as_slices([query]).expand_as(slices), slices).numpy())
        return np.concatenate(scores)


def make(options: dict[str, Any], model: bytes) -> Trained:
    """`options` has "side", "size" and "part"."""
    loaded = networks(options["side"], options["size"], options["part"])
    loaded.load_state_dict(load(model))
    return Trained(loaded.eval(), LungView(options["side"]), f"lung-{PREPARATION}-{options['digest']}")
