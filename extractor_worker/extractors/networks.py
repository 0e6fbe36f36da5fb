"""Networks: pooled features, by default at unit length, on a GPU if there is one, else through ONNX Runtime."""

import ctypes.util
import hashlib
import json
import subprocess
import sys
import tempfile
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
PREPARATION = 1  # part of each fingerprint: raise it whenever the same file would give another input

Features = Callable[[NDArray[np.uint8]], NDArray[np.float32]]


@dataclass(frozen=True)
class Network:
    features: Features
    fingerprint: str
    step: Square
    unit: bool = True

    def describe(self, inputs: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        features = self.features(np.stack(inputs))
        if not self.unit:
            return features
        unit: NDArray[np.float32] = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
        return unit


def make(options: dict[str, Any], model: bytes | None) -> Network:
    """`options` has timm's name as "weights", and may have "side", "layers", "unit" and a classifier's "branches"."""
    side, layers = options.get("side", SIDE), options.get("layers", False)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trained.safetensors") if model else weights.find(options["weights"])
        if model:
            file.write_bytes(model)
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:24]
        fingerprint = f"square{side}{'-layers' * layers}-{PREPARATION}-{digest}"
        shape = {"name": options["weights"], "weights": str(file), "side": side, "layers": layers}
        shape["branches"] = options.get("branches")
        # A network trained on patients is left on no disk but the database's.
        export = (Path(folder) if model else cache()) / f"{options['weights']}-{fingerprint}.onnx"
        return Network(_on_gpu(shape) or _on_cpu(shape, export), fingerprint, Square(side), options.get("unit", True))


def _on_gpu(shape: dict[str, Any]) -> Features | None:
    if not ctypes.util.find_library("cuda"):  # spares a machine without a driver the import of torch
        return None
    from extractor_worker.extractors import torch_networks

    return torch_networks.runner(torch_networks.build(**shape), "cuda") if torch_networks.has_gpu() else None


def _on_cpu(shape: dict[str, Any], target: Path) -> Features:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # an image for each core beats all cores for each image
    session = onnxruntime.InferenceSession(_exported(shape, target), settings, ["CPUExecutionProvider"])
    return lambda images: np.vstack([session.run(None, {"images": image[None]})[0] for image in images])


def _exported(shape: dict[str, Any], target: Path) -> Path:
    """Exported once, in a process of its own, which takes torch's memory with it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            module = "extractor_worker.extractors.torch_networks"
            command = [sys.executable, "-P", "-m", module, json.dumps(shape), str(target)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode != 0:
                cause = result.stderr.strip().rpartition("\n")[2]
                raise Unavailable(f"{shape['name']} could not be prepared: {cause}")
    return target
