"""What can make an evaluation's figures mislead, in numbers and in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from extractor_worker.learning.cases import Cases, Floats, Rows, Split

FEW_QUERIES = 30


def leaks(cases: Cases, splits: Sequence[Split], vectors: Floats) -> dict[str, Any]:
    def share(groups: Rows) -> float:
        return float(np.concatenate([np.isin(groups[held_out], groups[kept]) for kept, held_out in splits]).mean())

    images = np.array([n if np.isnan(vector[0]) else hash(vector.tobytes()) for n, vector in enumerate(vectors)])
    return {
        "queries_with_their_patient_in_training": share(cases.patients),
        "queries_with_their_image_in_training": share(images),
    }


def notes(
    rows: Sequence[Any],
    splits: Sequence[Split],
    options: Mapping[str, Any],
    leak: Mapping[str, Any],
    headline: Mapping[str, Any],
) -> list[str]:
    found = []
    nameless = sum(row.patient is None for row in rows)
    if nameless and "split_column" not in options:
        which = (
            "No row has a patient, so the collection was"
            if nameless == len(rows)
            else f"{nameless:,} rows have no patient, and were"
        )
        found.append(f"{which} split by image. If a patient has several images, the figures are too high.")
    for what in ("patient", "image"):
        if share := leak[f"queries_with_their_{what}_in_training"]:
            found.append(f"{share:.1%} of the queries have their own {what} on the training side.")
    if "by_patient" in leak and not leak["queries_with_their_patient_in_training"]:
        found.append("The random split put no patient on both sides, so nothing leaked through patients.")
    elif "by_patient" in leak:
        found.append(f"Split by patient, top-1 is {leak['by_patient']['top1']:.1%}; by image, {headline['top1']:.1%}.")
    if small := sum("too_small" in chosen for chosen in headline["chosen"]):
        found.append(f"{small} folds were too small to tune, and kept the plain settings.")
    if "relevance" in options:
        sides = [[{rows[n].id for n in side} for side in split] for split in splits]
        pairs = options["relevance"]
        if unused := sum(not any(query in asked and id in kept for kept, asked in sides) for query, id in pairs):
            found.append(
                f"{unused:,} of the {len(pairs):,} judgements do not count: no fold has their rows on opposite sides."
            )
    if headline["queries"] < FEW_QUERIES:
        found.append(f"{headline['queries']} queries are too few for these figures, or their intervals, to be trusted.")
    return found
