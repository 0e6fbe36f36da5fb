"""Which cases each fold learns from, and which it holds out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.model_selection import GroupShuffleSplit

from extractor_worker.jobs import JobFailed
from extractor_worker.learning.cases import Cases, Split, folds

FOLDS = 6
MAX_GIVEN_FOLDS = 100
TRAINING_SIDES = {"train", "training"}
TEST_SIDES = {"test", "testing"}
VALIDATION_SIDES = {"val", "valid", "validation", "dev"}


def splits(cases: Cases, options: Mapping[str, Any]) -> list[Split]:
    if "sides" in options:
        return _given(cases, options["sides"], options["split_column"])
    groups = np.arange(len(cases)) if options.get("split") == "random" else cases.patients
    seed = options.get("seed", 0)
    if "test_fraction" in options:
        splitter = GroupShuffleSplit(options.get("repeats", 1), test_size=options["test_fraction"], random_state=seed)
        return list(splitter.split(groups, groups=groups))
    return folds(groups, options.get("folds", FOLDS), seed)


def _given(cases: Cases, sides: Mapping[str, str], column: str) -> list[Split]:
    """With train and test, one fold, and validation rows train too. Otherwise each value is a fold."""
    values = np.array([sides.get(str(id), "").strip().lower() for id in cases.ids.tolist()])
    distinct = set(values.tolist()) - {""}
    if distinct & TRAINING_SIDES:
        held_out = distinct & TEST_SIDES or distinct & VALIDATION_SIDES
        if held_out and distinct <= TRAINING_SIDES | TEST_SIDES | VALIDATION_SIDES:
            return [
                (
                    np.flatnonzero(np.isin(values, list(distinct - held_out))),
                    np.flatnonzero(np.isin(values, list(held_out))),
                )
            ]
    elif 2 <= len(distinct) <= MAX_GIVEN_FOLDS:
        return [
            (np.flatnonzero((values != value) & (values != "")), np.flatnonzero(values == value))
            for value in sorted(distinct)
        ]
    raise JobFailed(
        f'split column "{column}" holds {sorted(distinct)[:5]}; '
        f"it needs train and test, or 2 to {MAX_GIVEN_FOLDS} fold names"
    )
