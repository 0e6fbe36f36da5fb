"""The paper's networks, from uint8 pictures of 128 x 128 to features between 0 and 1."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from extractor_worker.extractors.mammogram.steps import NETWORK_SIDE

MAPS = 20
KERNELS = (23, 12, 6)  # the paper gives the first two; the third leaves its 8 x 8


class Convolutional(nn.Module):
    """Three layers of convolution, 2 x 2 averaging, a weight and a bias for each map, and a sigmoid."""

    dimensions = MAPS * 8 * 8

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for maps, kernel in zip((1, MAPS, MAPS), KERNELS, strict=True):
            self.layers += nn.Sequential(
                nn.Conv2d(maps, MAPS, kernel), nn.AvgPool2d(2), nn.BatchNorm2d(MAPS), nn.Sigmoid()
            )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.layers(pictures[:, None] / 255 - 0.5).flatten(1)
        return features


class Layer(nn.Module):
    """Sigmoid units that can be run backwards through the same weights, as a Boltzmann machine.

    Both sides are centred, or all units would learn the mean picture. Weights are kept at unit scale and
    multiplied by `gain`, so that one learning rate suits layers of any width.
    """

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.gain = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(units, inputs))
        self.bias = nn.Parameter(torch.zeros(units))
        self.input_bias = nn.Parameter(torch.zeros(inputs))
        self.centre = nn.Buffer(torch.full((inputs,), 0.5))

    def up(self, inputs: torch.Tensor) -> torch.Tensor:
        """The units' log-odds."""
        return nn.functional.linear(self.gain * (inputs - self.centre), self.weight, self.bias)

    def down(self, activity: torch.Tensor) -> torch.Tensor:
        """The inputs' log-odds."""
        return torch.addmm(self.input_bias, activity - 0.5, self.weight, alpha=self.gain)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.up(inputs).sigmoid()


class Stack(nn.Module):
    """Fully connected layers: the encoder of a stacked autoencoder, or a belief network read upwards."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.dimensions = sizes[-1]
        self.layers = [Layer(*pair) for pair in pairwise([NETWORK_SIDE**2, *sizes])]
        self.stack = nn.ModuleList(self.layers)

    def forward(self, pictures: torch.Tensor, depth: int | None = None) -> torch.Tensor:
        """The activity after `depth` layers, by default after all."""
        activity: torch.Tensor = pictures.flatten(1) / 255
        for layer in self.layers[:depth]:
            activity = layer(activity)
        return activity
