"""Labelled cases as arrays, and their folds by patient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
Ids = NDArray[np.int64]
Split = tuple[Rows, Rows]  # those to learn from, and those held out

UNKNOWN = -1
MIN_PATIENTS = 10  # to learn or measure anything


@dataclass(frozen=True)
class Attribute:
    """`coding` is the engine's: kind, and edges or order. `codes` index `values`, the distinct coded values."""

    coding: dict[str, Any]
    values: Sequence[Any]
    codes: Rows

    @property
    def weight(self) -> float:
        return float(self.coding.get("factor", 1))


@dataclass(frozen=True)
class Cases:
    """`labels` index `classes`. `patients` are numbers; a row without a patient has one of its own."""

    ids: Ids
    labels: Rows
    classes: Sequence[str]
    patients: Rows
    attributes: Sequence[Attribute]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))

    def take(self, rows: Rows | NDArray[np.bool_]) -> Self:
        attributes = [replace(attribute, codes=attribute.codes[rows]) for attribute in self.attributes]
        return replace(
            self, ids=self.ids[rows], labels=self.labels[rows], patients=self.patients[rows], attributes=attributes
        )

    def labelled(self) -> Self:
        return self.take(self.labels != UNKNOWN)

    def having(self, vectors: Callable[[Ids], Floats]) -> Self:
        """Those whose vector is not NaN."""
        return self.take(~np.isnan(vectors(self.ids)[:, 0])) if len(self) else self

    def one_hot(self, rows: Rows) -> Floats:
        marks: Floats = (self.labels[rows, None] == np.arange(len(self.classes))).astype(np.float32)
        return marks

    def shortage(self) -> str | None:
        """Why nothing can be learned from these."""
        patients, labels = self.patient_count, len(np.unique(self.labels))
        if patients < MIN_PATIENTS or labels < 2:
            wanted = f"{MIN_PATIENTS} labelled, described patients and two labels"
            return f"it takes {wanted}; there are {patients} and {labels}"
        if labels > min(500, len(self) / 2):
            return f"there are {labels} labels among {len(self)} rows, which is too many to learn from"
        return None


@dataclass(frozen=True)
class LabelFreeCases(Cases):
    """For what reads no label: any rows will do, if they are of enough patients."""

    @classmethod
    def of(cls, cases: Cases) -> Self:
        return cls(cases.ids, cases.labels, cases.classes, cases.patients, cases.attributes)

    def shortage(self) -> str | None:
        patients = self.patient_count
        return f"it takes {MIN_PATIENTS} patients; there are {patients}" if patients < MIN_PATIENTS else None


def folds(groups: Rows, count: int, seed: int) -> list[Split]:
    """No group is on both sides. Labels play no part: balancing by them biases scores on small sets."""
    splitter = GroupKFold(min(count, len(np.unique(groups))), shuffle=True, random_state=seed)
    return list(splitter.split(groups, groups=groups))


def clustered_error(values: Floats, patients: Rows) -> float:
    """The standard error of a mean, when a patient's values go together."""
    sums = np.bincount(patients, values - values.mean())
    return float(np.sqrt((sums**2).sum()) / len(values))
