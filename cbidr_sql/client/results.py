"""The rows that the operators return."""

from dataclasses import dataclass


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
