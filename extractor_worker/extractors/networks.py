"""Pretrained networks: pooled features at unit length, on a GPU if there is one, else through ONNX Runtime."""

import ctypes.util
import hashlib
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from cbidr_sql.errors import Unavailable
from cbidr_sql.home import cache
from extractor_worker.extractors import weights
from extractor_worker.extractors.steps import Square

SIDE = 224
PREPARATION = "square224-1"  # part of each fingerprint: change it whenever the same file would give another input

Features = Callable[[NDArray[np.uint8]], NDArray[np.float32]]


@dataclass(frozen=True)
class Network:
    features: Features
    fingerprint: str
    step: Square = Square(SIDE)  # noqa: RUF009 (frozen)

    def describe(self, inputs: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        features = self.features(np.stack(inputs))
        unit: NDArray[np.float32] = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
        return unit


def make(options: dict[str, Any]) -> Network:
    name = options["weights"]
    file = weights.find(name)
    with file.open("rb") as stream:
        fingerprint = f"{PREPARATION}-{hashlib.file_digest(stream, 'sha256').hexdigest()[:24]}"
    return Network(_on_gpu(name, file) or _on_cpu(name, file, fingerprint), fingerprint)


def _on_gpu(name: str, file: Path) -> Features | None:
    if not ctypes.util.find_library("cuda"):  # spares a machine without a driver the import of torch
        return None
    from extractor_worker.extractors import torch_networks

    return torch_networks.runner(name, file, SIDE, "cuda") if torch_networks.has_gpu() else None


def _on_cpu(name: str, file: Path, fingerprint: str) -> Features:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # an image for each core beats all cores for each image
    session = onnxruntime.InferenceSession(_exported(name, file, fingerprint), settings, ["CPUExecutionProvider"])
    return lambda images: np.vstack([session.run(None, {"images": image[None]})[0] for image in images])


def _exported(name: str, file: Path, fingerprint: str) -> Path:
    """Exported once, in a process of its own, which takes torch's memory with it."""
    target = cache() / f"{name}-{fingerprint}.onnx"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            module = "extractor_worker.extractors.torch_networks"
            command = [sys.executable, "-P", "-m", module, name, str(file), str(SIDE), str(target)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode != 0:
                raise Unavailable(f"{name} could not be prepared: {result.stderr.strip().rpartition(chr(10))[2]}")
    return target
