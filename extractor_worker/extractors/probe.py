"""A trained probe, computed from other descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extractor_worker.learning.probe import Probe
from extractor_worker.learning.tagger import Tagger


@dataclass(frozen=True)
class ProbeExtractor:
    probe: Probe | Tagger
    fingerprint: str
    step: None = None

    def describe(self, inputs: Sequence[Sequence[NDArray[np.float32]]]) -> NDArray[np.float32]:
        return self.probe.describe([np.stack(vectors) for vectors in zip(*inputs, strict=True)]).astype(np.float32)


def make(options: dict[str, Any], model: bytes) -> ProbeExtractor:
    return ProbeExtractor(Probe.from_bytes(model), options["digest"])
