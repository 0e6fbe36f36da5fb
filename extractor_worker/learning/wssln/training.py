"""The three stages: the contour calculator, the detail calculator, and embeddings that agree with both."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from extractor_worker.extractors.lung import trained
from extractor_worker.extractors.lung.encoders import PARTS
from extractor_worker.extractors.lung.pairs import MASK, shrunk
from extractor_worker.extractors.lung.views import View
from extractor_worker.learning import loop
from extractor_worker.learning.cases import Rows
from extractor_worker.learning.wssln.labels import Places, one_of
from extractor_worker.learning.wssln.warps import varied

DEFAULTS: dict[str, Any] = {
    "side": 128,
    "size": "small",
    "epochs": 20,
    "pairs": 1024,
    "learning_rate": 1e-3,
    "weight_decay": 1e-5,
}
CANDIDATES = 4  # for a detail negative, from the slice's own series and as many from anywhere
TEMPERATURE = 0.2  # of the contrast, in squared distance
ENCODER_PACE = 3.0  # times the pair networks' learning rate
OVERLAP_WEIGHT = 10.0
AGREEMENT_WEIGHT = 4.0


def train(views: View, places: Places, options: dict[str, Any], progress: loop.Progress) -> torch.nn.ModuleDict:
    """`options` has those of DEFAULTS. An epoch draws `pairs` pairs, so the time is the same for any collection."""
    settings, epochs = loop.Settings.among(options), options["epochs"]
    torch.manual_seed(settings.seed)
    model = trained.networks(options["side"], options["size"]).to(loop.device())
    lessons = Lessons(model, views, places)

    def pace(epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / epochs)) / 2

    stages = [
        loop.Stage("contour calculator", 2 * options["pairs"], epochs, lessons.contour, pace),
        loop.Stage("detail calculator", options["pairs"], epochs, lessons.detail, pace),
        loop.Stage("embeddings", options["pairs"], epochs, lessons.embeddings, lambda n: ENCODER_PACE * pace(n)),
    ]
    loop.train(model, stages, settings, progress)
    return model


@dataclass(frozen=True)
class Lessons:
    """Each stage's loss, on as many newly drawn pairs as the batch has numbers."""

    model: Any
    views: View
    places: Places

    def contour(self, batch: Rows, random: np.random.Generator) -> Tensor:
        """Alike: a slice and a warp of it. Unlike: a distant slice of its series."""
        pairs, rows = self.model.pairs, random.choice(self.places.anchors, len(batch))
        alike = np.arange(len(rows)) % 2 == 0
        others = np.where(alike, rows, one_of(self.places.distant(rows), random))
        first, second = _varied_pairs(self._masks(rows), self._masks(others))
        aligned, labels = pairs.aligner(first, second), torch.from_numpy(alike).to(first.device)
        # The verdict alone teaches the aligner too slowly, so it is also asked to make like masks overlap.
        overlap = functional.mse_loss(aligned[labels], first[labels])
        verdict = functional.binary_cross_entropy_with_logits(pairs.contour(first, aligned), labels.float())
        return verdict + OVERLAP_WEIGHT * overlap

    def detail(self, batch: Rows, random: np.random.Generator) -> Tensor:
        """Alike, three times in four: adjacent slices. Unlike: a slice from elsewhere that has a like contour."""
        pairs, rows = self.model.pairs, random.choice(self.places.anchors, len(batch))
        alike = np.arange(len(rows)) % 4 > 0
        others = one_of(self.places.adjacent(rows), random)
        others[~alike] = self.of_like_contour(rows[~alike], random)
        first, second = _varied_pairs(self._slices(rows), self._slices(others))
        with torch.no_grad():
            aligned = pairs.aligner(first, second)
        labels = torch.from_numpy(alike).to(first)
        return functional.binary_cross_entropy_with_logits(pairs.detail(first, aligned), labels)

    def embeddings(self, batch: Rows, random: np.random.Generator) -> Tensor:
        """1 - squared distance is fitted to the pair networks' score, and contrasted on the weak labels.

        The networks can score only a few of a batch's pairs in the time; the labels cover them all.
        """
        rows = random.choice(self.places.anchors, len(batch) // 2)
        others = one_of(self.places.adjacent(rows), random)
        count, both = len(rows), np.r_[rows, others]
        slices = varied(self._slices(both), torch.zeros(len(both), dtype=torch.long))
        unlike = torch.from_numpy(self.places.unlike(rows)[:, others]).to(slices.device)
        own = torch.eye(count, dtype=torch.bool, device=slices.device)
        parts = [self.model[part](slices) for part in PARTS]
        squares = torch.stack([2 - 2 * vectors[:count] @ vectors[count:].T for vectors in parts], 2)

        logits = (-squares / TEMPERATURE).masked_fill(~(unlike | own)[..., None], -torch.inf)
        contrast = -logits.log_softmax(1)[own].mean()

        # Scored are each slice's partner, or else the stranger that the embeddings take for the most alike.
        strangers = squares.detach().sum(2).masked_fill(own, torch.inf).argmin(1)
        lines = torch.arange(count, device=slices.device)
        columns = torch.where(lines % 4 == 0, lines, strangers)
        with torch.no_grad():
            scores = self.model.pairs.eval()(slices[:count], slices[count:][columns]).float()
        agreement = functional.mse_loss((1 - squares[lines, columns]).clamp(min=-1), scores)
        return contrast + AGREEMENT_WEIGHT * agreement

    @torch.no_grad()
    def of_like_contour(self, rows: Rows, random: np.random.Generator) -> Rows:
        """For each slice, that of a few unlike ones which the contour calculator scores highest."""
        pools = [self.places.distant(rows), self.places.unlike(rows)] * CANDIDATES
        candidates = np.stack([one_of(pool, random) for pool in pools], 1)
        first, second = self._masks(rows).repeat_interleave(len(pools), 0), self._masks(candidates.ravel())
        logits = self.model.pairs.contour(first, self.model.pairs.aligner(first, second))
        return np.asarray(candidates[np.arange(len(rows)), logits.view(candidates.shape).argmax(1).cpu().numpy()])

    def _slices(self, rows: Rows) -> Tensor:
        return trained.as_slices(self.views[rows]).to(loop.device())

    def _masks(self, rows: Rows) -> Tensor:
        masks = trained.as_slices(self.views[rows, MASK]).to(loop.device())
        return shrunk(masks, self.model.pairs.contour_side)


def _varied_pairs(first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
    return varied(torch.cat([first, second]), torch.arange(len(first)).repeat(2)).chunk(2)
