"""The rows that the operators return."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Match:
    """A row of `cbidr.search`. `image_distance` is None when the query had no image."""

    rank: int
    id: int
    score: float
    image_distance: float | None
    clinical_distance: float
    terms: dict[str, float]
    descriptor: str | None
    descriptor_version: int | None
    distance: str | None
    weights: list[float]


@dataclass(frozen=True)
class Neighbour:
    rank: int
    id: int
    distance: float
    descriptor: str
    distance_name: str


@dataclass(frozen=True)
class Fused:
    """A row of `cbidr.fuse`. `distances` follows `criteria`; one of which the query knows nothing is None."""

    rank: int
    id: int
    score: float
    distances: list[float | None]
    criteria: list[dict[str, Any]]
    method: str


@dataclass(frozen=True)
class Pair:
    id_a: int
    id_b: int
    distance: float


@dataclass(frozen=True)
class Alternative:
    """A row of `cbidr.topsis`. `id` counts the matrix's rows from 1."""

    rank: int
    id: int
    score: float


@dataclass(frozen=True)
class Diagnosis:
    """A row of `cbidr.diagnose`. `ids` are the cases of this label that are most like the query."""

    label: str
    probability: float
    ids: list[int]
    calibrated: bool
    trained_on: bool
    descriptor: str | None
    distance: str | None
    certainty: float | None


@dataclass(frozen=True)
class Tag:
    """A row of `cbidr.concepts`. `ids` are the neighbours that have this concept, the nearest first."""

    concept: str
    score: float
    ids: list[int]
    name: str | None
    semantic_type: str | None
    method: str
    trained_on: bool


@dataclass(frozen=True)
class Opinion:
    """The row of `cbidr.opinion`. `predicted` and `certainty` are None unless the meta-learner chose."""

    label: str
    votes: int
    certainty: float | None
    predicted: str | None
    descriptor: str
    distance: str
    ids: list[int]
    trained_on: bool


@dataclass(frozen=True)
class Rescored:
    """A row of `cbidr.reranked`."""

    rank: int
    id: int
    score: float
    contour: float
    detail: float
    search_rank: int
