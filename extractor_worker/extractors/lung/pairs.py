"""The pair networks of WSSLN: a spatial transformer, a contour calculator and a detail calculator.

Slices come as N x 2 x side x side, from 0 to 1: the mask, and what lies within it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from timm.models.resnet import BasicBlock, ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

MASK, INSIDE = slice(0, 1), slice(1, 2)
ALIGNER_SIDE = 32
LARGEST_MOVE = 0.2  # of each entry of the affine map: enough to align two slices, too little to make them alike


@dataclass(frozen=True)
class Size:
    """`width` is the ResNet's first; the rest is the transformer's, which sees the masks shrunk `shrink` times."""

    width: int
    shrink: int
    patch: int
    embed_dim: int
    depth: int
    heads: int


SIZES = {"small": Size(16, 2, 8, 64, 2, 4), "full": Size(64, 1, 16, 384, 12, 6)}


def shrunk(images: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(images, images.shape[-1] // side)


def joined(first: Tensor, second: Tensor) -> Tensor:
    """A pair as two channels. As mean and difference it holds the same, and a network learns from it sooner."""
    return torch.cat([(first + second) / 2, 2 * (first - second)], 1).contiguous(memory_format=torch.channels_last)


class Aligner(nn.Module):
    """The spatial transformer: from the two masks, the affine map that lays the second slice on the first."""

    def __init__(self) -> None:
        super().__init__()
        last = nn.Linear(64, 6)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(
            nn.Conv2d(2, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(),
            nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 4 * 4, 64), nn.ReLU(), last,
        )  # fmt: skip

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        move = self.layers(joined(shrunk(first[:, MASK], ALIGNER_SIDE), shrunk(second[:, MASK], ALIGNER_SIDE)))
        affine = torch.eye(2, 3, device=move.device) + LARGEST_MOVE * move.tanh().view(-1, 2, 3)
        grid = functional.affine_grid(affine, list(second.shape), align_corners=False)
        return functional.grid_sample(second, grid, align_corners=False)


class PairNetworks(nn.Module):
    def __init__(self, side: int, size: Size) -> None:
        super().__init__()
        self.contour_side = side // size.shrink
        self.aligner = Aligner()
        self.transformer = VisionTransformer(
            self.contour_side, size.patch, in_chans=2, num_classes=1,
            embed_dim=size.embed_dim, depth=size.depth, num_heads=size.heads, mlp_ratio=4,
        )  # fmt: skip
        widths: Any = [size.width * 2**n for n in range(4)]
        block: Any = BasicBlock
        self.resnet = ResNet(block, (2, 2, 2, 2), num_classes=0, in_chans=2, channels=widths, **_stem(size.width))
        # A convolution over the whole last map, where ResNet-18 pools it: the place of a vessel counts.
        self.head = nn.Conv2d(widths[-1], 1, side // 32)

    def contour(self, first: Tensor, aligned: Tensor) -> Tensor:
        """The logit that two outlines are alike."""
        masks = (shrunk(slices[:, MASK], self.contour_side) for slices in (first, aligned))
        return torch.flatten(self.transformer(joined(*masks)))

    def detail(self, first: Tensor, aligned: Tensor) -> Tensor:
        """The logit that the vessels, bronchi and nodules are alike."""
        return torch.flatten(self.head(self.resnet.forward_features(joined(first[:, INSIDE], aligned[:, INSIDE]))))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """N x 2: each pair's contour and detail similarity, from 0 to 1."""
        aligned = self.aligner(first, second)
        return torch.stack([self.contour(first, aligned), self.detail(first, aligned)], 1).double().sigmoid()


def _stem(width: int) -> dict[str, Any]:
    """timm's plain stem is always 64 wide. A narrower network gets its stem of three small convolutions."""
    return {} if width == 64 else {"stem_type": "deep", "stem_width": width // 2}
