"""Cross-validates the collection, and stores the figures, each query's result and the report."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from psycopg.types.json import Jsonb

from extractor_worker import candidates, training
from extractor_worker.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.evaluation import caveats, metrics
from extractor_worker.evaluation.folding import SWEEP, TUNE, Evaluation
from extractor_worker.evaluation.report import render
from extractor_worker.evaluation.splits import splits
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning.cases import Cases, Split
from extractor_worker.material import Material, Report, reporter, within

MAX_ROWS = 20_000  # beyond it, a sample of whole patients is evaluated
MIN_ROWS = 10
CURVE_DEPTH = 50
SWEEP_QUERIES = 600
QUERY_COLUMNS = ("fold", "id", "label", "results", "relevant", "nearest_label", "diagnosis")


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    material, report, options = Material(engine, job.collection), reporter(job, engine), job.options
    material.settle(within(report, 0, 0.01))
    variants, ks = _variants(material, options), sorted({10, options.get("k", 10)})
    inputs, rivals = [], []
    if TUNE in variants:
        inputs = list(dict.fromkeys(candidates.frozen_inputs(material) + training.worth_adding(material)))
        rivals = training.rivals(material)
    evaluation = Evaluation(job, material, inputs, rivals, max(CURVE_DEPTH, *ks), options.get("seed", 0))
    needed = [*inputs, *rivals, *(variant for variant in variants if variant != TUNE)]
    rows, cases, notes = _cases(evaluation, needed, within(report, 0.01, 0.2))

    made = splits(cases, options)
    has_patients = any(row.patient is not None for row in rows)
    split = "patient" if has_patients and options.get("split") != "random" else "image"
    runs = [(variant, made) for variant in variants]
    if has_patients and split == "image":  # the same by patient, to show the leak
        runs.append((variants[0], splits(cases, options | {"split": "patient"})))

    summaries: list[dict[str, Any]] = []
    queries = []
    for n, (variant, folds) in enumerate(runs):
        share = within(report, 0.2 + 0.8 * n / len(runs), 0.2 + 0.8 * (n + 1) / len(runs), f"{variant}, ")
        chosen, outcomes = _cross_validate(evaluation, variant, rows, cases, folds, share)
        summary = metrics.summarise(outcomes, ks, SWEEP, "relevance" in options, evaluation.seed)
        if not summary["queries"]:
            raise JobFailed("no held-out query has a relevant row on the training side")
        summaries.append({"variant": variant, "chosen": chosen} | summary)
        queries += [_stored(variant, outcome) for outcome in outcomes if n < len(variants)]

    headline = summaries[0]
    figures = [*headline["intervals"], *headline.keys() & {"expected_calibration_error"}]
    leak = caveats.leaks(cases, made, material.vectors(needed[0], cases.ids))
    if len(runs) > len(variants):
        by_patient = summaries.pop()
        leak["by_patient"] = {key: by_patient[key] for key in figures}
        leak["excess"] = {key: headline[key] - by_patient[key] for key in figures}
    notes += caveats.notes(rows, made, options, leak, headline)
    whole = headline | {
        "evaluation": job.id, "collection": material.facts["source"], "folds": len(made), "seed": evaluation.seed,
        "split": f"column {options['split_column']}" if "split_column" in options else split,
        "cases": len(cases), "patients": len(set(cases.patients.tolist())),
        "figures": figures, "leak": leak, "notes": notes, "variants": summaries,
    }  # fmt: skip
    engine.call("store_evaluation", job.id, Jsonb(whole), render(whole), Jsonb(queries))
    return {"evaluation": job.id}


def _variants(material: Material, options: Mapping[str, Any]) -> list[str]:
    """The first is the headline: by default, what a search uses today."""
    descriptors, default = material.descriptors, material.default
    tuned = "descriptor" in material.tuned
    named = options.get("descriptors")
    # A fine-tuned network is trained again for every fold, so it joins only on request.
    quick = [
        name
        for name, d in descriptors.items()
        if (not d.recipe or d.recipe["method"] == "probe") and name != training.TUNED
    ]
    listed = named or [default, *(name for name in quick if name not in material.tuned.get("added", []))]
    variants = [TUNE] * options.get("tune", tuned and not named) + [
        TUNE if name == training.TUNED else name for name in listed
    ]
    return list(dict.fromkeys(variants))


def _cases(evaluation: Evaluation, names: Sequence[str], report: Report) -> tuple[list[Any], Cases, list[str]]:
    """The rows that every variant can describe."""
    material, notes = evaluation.material, []
    rows = material.rows(evaluation.seed, MAX_ROWS, labelled="relevance" not in evaluation.job.options)
    if len(rows) == MAX_ROWS:
        notes.append(f"These figures are for a sample of {MAX_ROWS:,} rows, patient by patient.")
    before = len(rows)
    for name in names:
        vectors = material.vectors(name, np.array([row.id for row in rows], np.int64), report)
        rows = [row for row, vector in zip(rows, vectors, strict=True) if not np.isnan(vector[0])]
    if len(rows) < before:
        notes.append(f"{before - len(rows):,} rows were left out because they lack a descriptor.")
    cases = material.cases(rows)
    if len(set(cases.patients.tolist())) < MIN_ROWS:
        raise JobFailed(
            f"it takes {MIN_ROWS} labelled, described patients; there are {len(set(cases.patients.tolist()))}"
        )
    return rows, cases, notes


def _cross_validate(
    evaluation: Evaluation, variant: str, rows: Sequence[Any], cases: Cases, folds: Sequence[Split], report: Report
) -> tuple[list[dict[str, Any]], list[metrics.Outcome]]:
    engine, job, chosen = evaluation.material.engine, evaluation.job, []
    outcomes: list[metrics.Outcome] = []
    for n, (kept, held_out) in enumerate(folds):
        held_out = np.random.default_rng(evaluation.seed).permutation(held_out)  # the sweep takes the first
        sides = [[rows[row] for row in side] for side in (kept, held_out)]
        key = hashlib.sha256(repr((variant, sides)).encode()).hexdigest()
        if not (state := engine.call("checkpoint", job.id, key)):
            share = within(report, n / len(folds), (n + 1) / len(folds), f"fold {n + 1} of {len(folds)}: ")
            state = json.dumps(
                evaluation.run(variant, sides[0], sides[1], -(-SWEEP_QUERIES // len(folds)), share)
            ).encode()
            engine.call("save_checkpoint", job.id, key, state)
        fold = json.loads(state)
        chosen.append(fold["chosen"])
        outcomes += _judge(n + 1, fold["answers"], sides[0], sides[1], cases.patients[held_out].tolist(), job.options)
    return chosen, outcomes


def _judge(
    fold: int,
    answers: Sequence[Any],
    kept: Sequence[Any],
    held_out: Sequence[Any],
    patients: Sequence[int],
    options: Mapping[str, Any],
) -> Iterator[metrics.Outcome]:
    """A result is relevant if the user says so or, without their judgements, if it has the query's label."""
    labels = {row.id: row.label for row in kept}
    majority = Counter(label for label in labels.values() if label is not None).most_common(1)
    relevant: defaultdict[Any, set[int]] = defaultdict(set)
    for key, id in options.get("relevance", [(label, id) for id, label in labels.items()]):
        if id in labels:
            relevant[key].add(id)
    for answer, row, patient in zip(answers, held_out, patients, strict=True):
        right = relevant[row.id if "relevance" in options else row.label]
        yield metrics.Outcome(
            fold, row.id, patient, row.label, answer["results"], [id in right for id in answer["results"]], len(right),
            labels[answer["results"][0]], majority[0][0] if majority else None, answer["probabilities"],
            answer["sweep"] and [[id in right for id in ids] for ids in answer["sweep"]],
        )  # fmt: skip


def _stored(variant: str, outcome: metrics.Outcome) -> dict[str, Any]:
    line = {"variant": variant, "probability": max(outcome.probabilities.values(), default=None)}
    return line | {column: getattr(outcome, column) for column in QUERY_COLUMNS}
