"""The networks in PyTorch. Run as a program, this exports one to ONNX: Backbone's arguments as JSON, and TARGET."""

import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray

from cbidr_sql.errors import Unavailable, one_line


class Backbone(torch.nn.Module):
    """From uint8 pictures, N x side x side x 3, to pooled features."""

    def __init__(self, name: str, weights: str, side: int, layers: bool = False) -> None:
        super().__init__()
        self.side = side
        self.layers = layers
        # A transformer's positions are resampled.
        sized: dict[str, Any] = {"img_size": side} if name.startswith("vit_") else {}
        try:
            self.network: Any = timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay={"file": weights}, num_classes=0, **sized
            )
        except Exception as error:
            raise Unavailable(f"{weights} does not hold weights for {name} ({one_line(error)[:200]})") from error
        config: Any = self.network.pretrained_cfg
        self.mean = torch.nn.Buffer(255 * torch.tensor(config["mean"]).view(1, 3, 1, 1))
        self.deviation = torch.nn.Buffer(255 * torch.tensor(config["std"]).view(1, 3, 1, 1))
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.deviation
        features: torch.Tensor = self._from_layers(pixels) if self.layers else self.network(pixels)
        return features

    def _from_layers(self, pixels: torch.Tensor) -> torch.Tensor:
        """The class token, with patch means and maxima from three depths: a small lesion survives a maximum."""
        (middle, _), (late, _), (last, prefix) = self.network.forward_intermediates(
            pixels, indices=[5, 8, 11], norm=True, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
        )
        parts = [prefix[:, 0], last.mean(1), late.mean(1), late.amax(1), middle.amax(1)]
        return torch.cat([torch.nn.functional.normalize(part) for part in parts], 1)


def has_gpu() -> bool:
    return torch.cuda.is_available()


def runner(backbone: Backbone, device: str) -> Callable[[NDArray[np.uint8]], NDArray[np.float32]]:
    torch.backends.cudnn.allow_tf32 = False  # its 10 bits would make a GPU's vectors differ from a CPU's
    backbone = backbone.eval().to(device)
    one_at_a_time = threading.Lock()

    def features(images: NDArray[np.uint8]) -> NDArray[np.float32]:
        try:
            with one_at_a_time, torch.inference_mode():
                return np.asarray(backbone(torch.from_numpy(images).to(device)).cpu())
        except torch.OutOfMemoryError:
            raise Unavailable("the GPU is out of memory") from None

    return features


def export(backbone: Backbone, target: Path) -> None:
    draft = target.with_suffix(f".{os.getpid()}.draft")
    example = torch.zeros(1, backbone.side, backbone.side, 3, dtype=torch.uint8)
    torch.onnx.export(backbone, (example,), draft, input_names=["images"], dynamo=False)
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    draft.replace(target)


if __name__ == "__main__":
    try:
        export(Backbone(**json.loads(sys.argv[1])), Path(sys.argv[2]))
    except Unavailable as error:
        sys.exit(str(error))
