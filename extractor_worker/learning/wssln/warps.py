"""Thin-plate-spline warps, and the other changes that make new slices of known ones."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.interpolate import RBFInterpolator
from torch import Tensor
from torch.nn import functional

from extractor_worker.extractors.lung.pairs import INSIDE, MASK

KNOTS = 5  # along each side: the paper's 25 control points


@dataclass(frozen=True)
class Spread:
    """Standard deviations, in half-widths of the view: of each knot's own move, and of an affine map's entries."""

    knot: float
    affine: float


SLIGHT = Spread(0.025, 0.035)  # the same lungs
STRONG = Spread(0.05, 0.08)  # as if another patient's


def knots(count: int) -> NDArray[np.float64]:
    """x and y of a square grid from -1 to 1, row by row."""
    return np.stack(np.meshgrid(*[np.linspace(-1, 1, count)] * 2), -1).reshape(-1, 2)


@cache
def spline_basis(side: int, count: int = KNOTS) -> Tensor:
    """Pixels x knots. The spline is linear in the knots' places, so one product gives where each pixel is read."""
    spline = RBFInterpolator(knots(count), np.eye(count**2), kernel="thin_plate_spline")
    return torch.from_numpy(spline(knots(side) * (1 - 1 / side))).float()


def warped(slices: Tensor, places: Tensor) -> Tensor:
    """`places` is N x knots x 2: where each knot of the result is read from."""
    side = slices.shape[-1]
    grid = spline_basis(side, round(places.shape[1] ** 0.5)).to(slices.device) @ places.to(slices.device)
    return functional.grid_sample(slices, grid.view(-1, side, side, 2), align_corners=False)


def varied(slices: Tensor, groups: Tensor) -> Tensor:
    """Each slice under a slight warp of its own. Those of a group also share a strong one, a mirroring and a scanner.

    What a group shares stands in for more patients, and tells nothing of which of its slices are alike.
    """
    count, grid = int(groups.max()) + 1, torch.from_numpy(knots(KNOTS)).float()
    places = _moved(_moved(grid.expand(count, -1, -1), STRONG)[groups], SLIGHT)
    places[..., 0] *= (2 * torch.randint(2, (count, 1)) - 1)[groups]
    slices = warped(slices, places)
    if slices.shape[1] == 1:
        return slices

    def between(low: float, high: float) -> Tensor:
        return torch.empty(count, 1, 1, 1).uniform_(low, high)[groups].to(slices.device)

    mask, inside = slices[:, MASK], slices[:, INSIDE]
    sharpened = inside + between(-0.5, 1.5) * (inside - functional.avg_pool2d(inside, 3, 1, 1))
    offset = between(-0.15, 0.1) + between(0, 0.03) * torch.randn_like(inside)
    return torch.cat([mask, (between(0.8, 1.25) * sharpened + offset * mask).clamp(0, 1)], 1)


def _moved(places: Tensor, spread: Spread) -> Tensor:
    count = len(places)
    linear, shift = spread.affine * torch.randn(count, 2, 2), spread.affine * torch.randn(count, 1, 2)
    return places + places @ linear + shift + spread.knot * torch.randn(places.shape)
