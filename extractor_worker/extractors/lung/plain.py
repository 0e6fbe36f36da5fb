"""The descriptor that needs no training: the lungs' mask and their inside, each blurred and shrunk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from extractor_worker.extractors.lung.views import PREPARATION, LungView, View

SIDE, SHRINK = 64, 4


@dataclass(frozen=True)
class Plain:
    step = LungView(SIDE)
    fingerprint = f"lung-plain-{PREPARATION}"

    def describe(self, inputs: Sequence[View]) -> NDArray[np.float32]:
        blurred = gaussian_filter(np.stack(inputs).astype(np.float32), SHRINK / 2, axes=(2, 3))
        halves = blurred[:, :, SHRINK // 2 :: SHRINK, SHRINK // 2 :: SHRINK].reshape(len(inputs), 2, -1)
        lengths = np.maximum(np.linalg.norm(halves, axis=2, keepdims=True), 1e-12)
        return np.asarray(halves / lengths / np.sqrt(2), np.float32).reshape(len(inputs), -1)


def make(options: dict[str, Any], model: bytes | None) -> Plain:
    return Plain()
