"""A slice's contour and detail embeddings, which are trained to agree with the pair networks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from extractor_worker.extractors.lung.pairs import INSIDE, MASK, Size, shrunk

GRID, FEATURES = 8, 4
DIMENSIONS = GRID * GRID * FEATURES
CONTOUR_SIDE = 64
PARTS = ("contour", "detail")


class Encoder(nn.Module):
    """A few features for each cell of a coarse grid, at unit length.

    All cells share their weights, which leaves little room to learn the few patients that it is shown by heart.
    """

    def __init__(self, part: str, side: int, size: Size) -> None:
        super().__init__()
        self.channel, self.side = (MASK, CONTOUR_SIDE) if part == "contour" else (INSIDE, side)
        strides = [2] * int(math.log2(self.side // GRID)) + [1, 1]
        layers: list[nn.Module] = []
        width = 1
        for depth, stride in enumerate(strides, 1):
            wider = size.width * min(depth, 3)
            layers += [nn.Conv2d(width, wider, 3, stride, 1, bias=False), nn.BatchNorm2d(wider), nn.ReLU()]
            width = wider
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, FEATURES, 1))

    def forward(self, slices: Tensor) -> Tensor:
        images = shrunk(slices[:, self.channel], self.side).contiguous(memory_format=torch.channels_last)
        return functional.normalize(self.layers(images).flatten(1))
