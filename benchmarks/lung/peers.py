"""The ways that the product is compared with: the paper's cluster index, LSH, and a frozen ImageNet network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import faiss
import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import AffinityPropagation

from cbidr_sql.images.picture import Picture
from extractor_worker import extractors
from extractor_worker.extractors.lung.masks import hounsfield
from extractor_worker.extractors.lung.views import LungView
from extractor_worker.extractors.networks import SIDE

Rows = NDArray[np.intp]
Numbers = NDArray[Any]
Distances = Callable[[Rows], Numbers]  # from one query to these rows: 1 - SScore, at a network pass each

LUNG_WINDOW = (-1350, 150)
LSH_BITS = 256


def exemplars(similarities: Numbers) -> Rows:
    clustering = AffinityPropagation(affinity="precomputed", damping=0.7, random_state=0).fit(similarities)
    return np.asarray(clustering.cluster_centers_indices_)


@dataclass(frozen=True)
class ClusterIndex:
    """Skips a cluster if its centre is farther than its radius plus the query's. That is exact only for a metric."""

    centres: Rows
    members: list[Rows]
    radii: Numbers

    @classmethod
    def build(cls, centres: Rows, clusters: Rows, distances_from: Callable[[int], Distances]) -> Self:
        """`clusters` has each row's place among `centres`."""
        members = [np.setdiff1d(np.flatnonzero(clusters == n), centres) for n in range(len(centres))]
        radii = [distances_from(centre)(rows).max(initial=0) for centre, rows in zip(centres, members, strict=True)]
        return cls(centres, members, np.array(radii))

    def within(self, distances: Distances, radius: float) -> dict[int, float]:
        """The paper's range query."""
        scored = self._scored(distances, self.centres)
        for members, bound in zip(self.members, np.array(list(scored.values())) - self.radii, strict=True):
            if bound <= radius:
                scored |= self._scored(distances, members)
        return {row: distance for row, distance in scored.items() if distance <= radius}

    def nearest(self, distances: Distances, k: int, clusters: int | None = None) -> dict[int, float]:
        """All rows that were scored, the nearest first. The query's radius is the k-th distance so far.

        It opens the nearest centre's cluster first, and at most `clusters` of them.
        """
        scored = self._scored(distances, self.centres)
        to_centres = np.array(list(scored.values()))
        for n in np.argsort(to_centres)[:clusters]:
            if len(scored) < k or to_centres[n] - self.radii[n] <= sorted(scored.values())[k - 1]:
                scored |= self._scored(distances, self.members[n])
        return dict(sorted(scored.items(), key=lambda item: item[1]))

    @staticmethod
    def _scored(distances: Distances, rows: Rows) -> dict[int, float]:
        return dict(zip(rows.tolist(), distances(rows).tolist(), strict=True))


def lsh_distances(gallery: Numbers, queries: Numbers) -> Numbers:
    """Hamming distances between the signs of random projections, cut at the gallery's medians."""
    index = faiss.IndexLSH(gallery.shape[1], LSH_BITS, True, True)
    index.train(gallery)
    index.add(gallery)
    distances, rows = index.search(queries, len(gallery))
    return np.asarray(np.take_along_axis(distances, rows.argsort(axis=1), 1))


def whole_slice(picture: Picture) -> Numbers:
    """Through one lung window, since the files' own windows differ."""
    tones = np.interp(hounsfield(picture), LUNG_WINDOW, (0, 255)).astype(np.uint8)
    return cv2.resize(tones, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def masked_lungs(picture: Picture) -> Numbers:
    view = LungView(SIDE)(picture)
    return np.zeros((SIDE, SIDE), np.uint8) if view is None else view[1]


def frozen_features(images: Sequence[Numbers]) -> Numbers:
    network = extractors.load("networks", {"weights": "mobilenetv2_100.ra_in1k"})
    return np.array(list(network.describe([np.dstack([image] * 3) for image in images])))
