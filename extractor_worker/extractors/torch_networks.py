"""The networks in PyTorch. Run as a program, this exports one to ONNX: build's arguments as JSON, and TARGET."""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from cbidr_sql.errors import Unavailable, one_line


class Backbone(torch.nn.Module):
    """From uint8 pictures, N x side x side x 3, to pooled features. Without a file, its weights are random."""

    def __init__(self, name: str, weights: str | None, side: int, layers: bool = False) -> None:
        super().__init__()
        self.side = side
        self.layers = layers
        # A transformer's positions are resampled.
        sized: dict[str, Any] = {"img_size": side} if name.startswith("vit_") else {}
        try:
            self.network: Any = timm.create_model(
                name, pretrained=bool(weights), pretrained_cfg_overlay={"file": weights}, num_classes=0, **sized
            )
        except Exception as error:
            raise Unavailable(f"{weights} does not hold weights for {name} ({one_line(error)[:200]})") from error
        config: Any = self.network.pretrained_cfg
        self.mean = torch.nn.Buffer(255 * torch.tensor(config["mean"]).view(1, 3, 1, 1))
        self.deviation = torch.nn.Buffer(255 * torch.tensor(config["std"]).view(1, 3, 1, 1))
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = self.pixels(images)
        features: torch.Tensor = self._from_layers(pixels) if self.layers else self.network(pixels)
        return features

    def pixels(self, images: torch.Tensor) -> torch.Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.deviation

    def halves(self) -> tuple[list[torch.nn.Module], list[torch.nn.Module]]:
        """The layers before DenseNet's last block, or an EfficientNet's last two stages, and those from there on."""
        net = self.network
        if hasattr(net, "features"):
            return list(net.features[:-2]), [*net.features[-2:], net.global_pool]
        return [net.conv_stem, net.bn1, *net.blocks[:-2]], [*net.blocks[-2:], net.conv_head, net.bn2, net.global_pool]

    def _from_layers(self, pixels: torch.Tensor) -> torch.Tensor:
        """The class token, with patch means and maxima from three depths: a small lesion survives a maximum."""
        (middle, _), (late, _), (last, prefix) = self.network.forward_intermediates(
            pixels, indices=[5, 8, 11], norm=True, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
        )
        parts = [prefix[:, 0], last.mean(1), late.mean(1), late.amax(1), middle.amax(1)]
        return torch.cat([torch.nn.functional.normalize(part) for part in parts], 1)


class Classifiers(torch.nn.Module):
    """From pictures to probabilities. Each branch has its own copy of the backbone's second half, and a last layer."""

    def __init__(self, backbone: Backbone, branches: Sequence[int]) -> None:
        super().__init__()
        self.backbone, self.side = backbone, backbone.side
        self.tails: Any = torch.nn.ModuleList(deepcopy(torch.nn.Sequential(*backbone.halves()[1])) for _ in branches)
        self.heads: Any = torch.nn.ModuleList(torch.nn.Linear(backbone.network.num_features, n) for n in branches)
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.probabilities(self.maps(images))

    def maps(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.backbone.pixels(images)
        for layer in self.backbone.halves()[0]:
            maps = layer(maps)
        return maps

    def logits(self, maps: torch.Tensor) -> list[torch.Tensor]:
        return [head(tail(maps)) for tail, head in zip(self.tails, self.heads, strict=True)]

    def probabilities(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.cat(self.logits(maps), 1).sigmoid()

    def keep(self, wanted: Sequence[bool]) -> None:
        self.tails, self.heads = (torch.nn.ModuleList(compress(own, wanted)) for own in (self.tails, self.heads))

    def tuned_network(self) -> Any:
        """The backbone's network, once it has taken over the first branch's weights."""
        torch.nn.Sequential(*self.backbone.halves()[1]).load_state_dict(self.tails[0].state_dict())
        return self.backbone.network


def build(name: str, weights: str, side: int, layers: bool, branches: Sequence[int] | None) -> Backbone | Classifiers:
    if not branches:
        return Backbone(name, weights, side, layers)
    classifiers = Classifiers(Backbone(name, None, side), branches)
    classifiers.load_state_dict(load_file(weights))
    return classifiers


def has_gpu() -> bool:
    return torch.cuda.is_available()


def runner(backbone: Backbone | Classifiers, device: str) -> Callable[[NDArray[np.uint8]], NDArray[np.float32]]:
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


def export(backbone: Backbone | Classifiers, target: Path) -> None:
    draft = target.with_suffix(f".{os.getpid()}.draft")
    example = torch.zeros(1, backbone.side, backbone.side, 3, dtype=torch.uint8)
    torch.onnx.export(backbone, (example,), draft, input_names=["images"], dynamo=False)
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    draft.replace(target)


if __name__ == "__main__":
    try:
        export(build(**json.loads(sys.argv[1])), Path(sys.argv[2]))
    except Unavailable as error:
        sys.exit(str(error))
