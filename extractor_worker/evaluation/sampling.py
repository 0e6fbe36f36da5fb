"""The rows that an evaluation runs on, and their sides in a fold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from extractor_worker import methods
from extractor_worker.evaluation.scratch import ids_of
from extractor_worker.jobs import JobFailed
from extractor_worker.learning.cases import MIN_PATIENTS, Cases, Rows, Split
from extractor_worker.material import Material
from extractor_worker.reporting import Report

MAX_ROWS = 20_000  # beyond it, a sample of whole patients is evaluated


def sample(
    material: Material, seed: int, names: Sequence[str], report: Report, *, labelled: bool, tagged: bool = False
) -> tuple[list[Any], Cases, list[str]]:
    """The rows that have any of the descriptors, and notes on them."""
    rows, notes = material.rows(seed, MAX_ROWS, labelled=labelled, tagged=tagged), []
    if len(rows) == MAX_ROWS:
        notes.append(f"These figures are for a sample of {MAX_ROWS:,} rows, patient by patient.")
    lacking = np.array([np.isnan(material.vectors(name, ids_of(rows), report)[:, 0]) for name in names])
    kept = np.logical_or.reduce(~lacking)
    if not kept.all():
        notes.append(f"{(~kept).sum():,} rows were left out because they lack a descriptor.")
    for name, own in zip(names, lacking[:, kept].sum(axis=1), strict=True):
        if own:
            notes.append(f"{own:,} rows have no {name} descriptor; by it alone they find nothing, and are not found.")
        recipe = name in material.descriptors and material.descriptors[name].recipe
        if recipe and not methods.can_retrain(recipe):
            notes.append(f"{name} is not trained again for each fold, and may have seen the held-out images.")
    rows = [row for row, keep in zip(rows, kept, strict=True) if keep]
    cases = material.cases(rows)
    if (patients := cases.patient_count) < MIN_PATIENTS:
        wanted = "described patients whose concepts are known" if tagged else "labelled, described patients"
        raise JobFailed(f"it takes {MIN_PATIENTS} {wanted}; there are {patients}")
    return rows, cases, notes


def sides(rows: Sequence[Any], split: Split, seed: int) -> tuple[list[Any], list[Any], Rows]:
    """The held-out side is shuffled, since some figures take only its first rows."""
    held_out = np.random.default_rng(seed).permutation(split[1])
    return [rows[n] for n in split[0]], [rows[n] for n in held_out], held_out


def extent(rows: Sequence[Any], cases: Cases, splits: Sequence[Split], options: Mapping[str, Any]) -> dict[str, Any]:
    by_patient = any(row.patient is not None for row in rows) and options.get("split") != "random"
    split = f"column {options['split_column']}" if "split_column" in options else "patient" if by_patient else "image"
    return {"folds": len(splits), "split": split, "cases": len(cases), "patients": cases.patient_count}
