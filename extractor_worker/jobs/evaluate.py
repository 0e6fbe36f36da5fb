"""Cross-validates the collection, and stores the figures, each query's result and the report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from psycopg.types.json import Jsonb

from extractor_worker import candidates, fusing, methods, training
from extractor_worker.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.evaluation import auto, caveats, metrics
from extractor_worker.evaluation.folding import FUSION, SWEEP, TUNE, Evaluation
from extractor_worker.evaluation.report import render
from extractor_worker.evaluation.scratch import ids_of
from extractor_worker.evaluation.splits import splits
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning.cases import Cases, Rows, Split
from extractor_worker.material import Material, Report, reporter, within

MAX_ROWS = 20_000  # beyond it, a sample of whole patients is evaluated
MIN_ROWS = 10
CURVE_DEPTH = 50
SWEEP_QUERIES = 600
PARAMETERS_WORTH_COMPARING = 10
QUERY_COLUMNS = ("fold", "id", "label", "results", "relevant", "nearest_label", "diagnosis")


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    material, report, options = Material(engine, job.collection), reporter(job, engine), job.options
    material.settle(within(report, 0, 0.01))
    variants, ks = _variants(material, options), sorted({10, options.get("k", 10)})
    inputs, rivals = [], []
    if TUNE in variants and not fusing.in_force(material):
        inputs = list(dict.fromkeys(candidates.frozen_inputs(material) + training.worth_adding(material)))
        rivals = training.rivals(material)
    evaluation = Evaluation(job, material, inputs, rivals, max(CURVE_DEPTH, *ks), options.get("seed", 0))
    needed = list(
        dict.fromkeys([material.default, *inputs, *rivals, *(v for v in variants if v not in (TUNE, FUSION))])
    )
    rows, cases, notes = _cases(evaluation, needed, within(report, 0.01, 0.2))
    parameters = engine.rows("parameters", job.collection)
    with_auto = options.get(
        "auto",
        evaluation.by_label
        and not options.get("descriptors")
        and ("auto" in material.configured or len(parameters) >= PARAMETERS_WORTH_COMPARING),
    )
    end = 0.5 if with_auto else 1

    made = splits(cases, options)
    has_patients = any(row.patient is not None for row in rows)
    split = "patient" if has_patients and options.get("split") != "random" else "image"
    runs = [(variant, made) for variant in variants]
    if has_patients and split == "image":  # the same by patient, to show the leak
        runs.append((variants[0], splits(cases, options | {"split": "patient"})))

    summaries: list[dict[str, Any]] = []
    queries = []
    for n, (variant, folds) in enumerate(runs):
        share = within(within(report, 0.2, end), n / len(runs), (n + 1) / len(runs), f"{variant}, ")
        chosen, outcomes = _cross_validate(evaluation, variant, rows, cases, folds, share)
        summary = metrics.summarise(outcomes, ks, SWEEP, "relevance" in options, evaluation.seed)
        if not summary["queries"]:
            raise JobFailed("no held-out query has a relevant row on the training side")
        summaries.append({"variant": variant, "chosen": chosen} | summary)
        queries += [_stored(variant, outcome) for outcome in outcomes if n < len(variants)]

    headline = summaries[0]
    figures = [*headline["intervals"], *headline.keys() & {"expected_calibration_error"}]
    figures = [figure for figure in figures if all(figure in summary for summary in summaries)]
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
    if with_auto:
        sides = [_sides(rows, split, evaluation.seed)[:2] for split in made]
        whole["meta_learner"] = auto.measure(evaluation, sides, within(report, end, 1, "auto, "))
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
        if (d.recipe["method"] == "probe" if d.recipe else d.extractor in (None, name)) and name != training.TUNED
    ]
    fusion = [FUSION] if fusing.in_force(material) else []
    listed = named or [*fusion, default, *(name for name in quick if name not in material.tuned.get("added", []))]
    variants = [TUNE] * options.get("tune", tuned and not named) + [
        TUNE if name == training.TUNED else name for name in listed
    ]
    return list(dict.fromkeys(variants))


def _cases(evaluation: Evaluation, names: Sequence[str], report: Report) -> tuple[list[Any], Cases, list[str]]:
    """The rows that have any of the descriptors."""
    material, notes = evaluation.material, []
    rows = material.rows(evaluation.seed, MAX_ROWS, labelled=evaluation.by_label)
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
        if recipe and not hasattr(methods.of(recipe), "train"):
            notes.append(f"{name} is not trained again for each fold, and may have seen the held-out images.")
    rows = [row for row, keep in zip(rows, kept, strict=True) if keep]
    cases = material.cases(rows)
    if len(set(cases.patients.tolist())) < MIN_ROWS:
        raise JobFailed(
            f"it takes {MIN_ROWS} labelled, described patients; there are {len(set(cases.patients.tolist()))}"
        )
    return rows, cases, notes


def _sides(rows: Sequence[Any], split: Split, seed: int) -> tuple[list[Any], list[Any], Rows]:
    """The held-out side is shuffled, since some figures take only its first rows."""
    held_out = np.random.default_rng(seed).permutation(split[1])
    return [rows[n] for n in split[0]], [rows[n] for n in held_out], held_out


def _cross_validate(
    evaluation: Evaluation, variant: str, rows: Sequence[Any], cases: Cases, folds: Sequence[Split], report: Report
) -> tuple[list[dict[str, Any]], list[metrics.Outcome]]:
    chosen, sweep = [], -(-SWEEP_QUERIES // len(folds))
    outcomes: list[metrics.Outcome] = []
    for n, split in enumerate(folds):
        kept, held_out, numbers = _sides(rows, split, evaluation.seed)
        relevant = _relevant(kept, held_out, evaluation.job.options)
        share = within(report, n / len(folds), (n + 1) / len(folds), f"fold {n + 1} of {len(folds)}: ")
        work = partial(evaluation.run, variant, kept, held_out, relevant, sweep, share)
        fold = evaluation.resumed((variant, kept, held_out), work)
        chosen.append(fold["chosen"])
        outcomes += _judge(n + 1, fold["answers"], kept, held_out, relevant, cases.patients[numbers].tolist())
    return chosen, outcomes


def _relevant(kept: Sequence[Any], held_out: Sequence[Any], options: Mapping[str, Any]) -> list[set[int]]:
    """A result is relevant if the user says so or, without their judgements, if it has the query's label."""
    labels = {row.id: row.label for row in kept}
    relevant: defaultdict[Any, set[int]] = defaultdict(set)
    for key, id in options.get("relevance", [(label, id) for id, label in labels.items()]):
        if id in labels:
            relevant[key].add(id)
    return [relevant[row.id if "relevance" in options else row.label] for row in held_out]


def _judge(
    fold: int,
    answers: Sequence[Any],
    kept: Sequence[Any],
    held_out: Sequence[Any],
    relevant: Sequence[set[int]],
    patients: Sequence[int],
) -> Iterator[metrics.Outcome]:
    labels = {row.id: row.label for row in kept}
    majority = Counter(label for label in labels.values() if label is not None).most_common(1)
    for answer, row, right, patient in zip(answers, held_out, relevant, patients, strict=True):
        results = answer["results"]
        yield metrics.Outcome(
            fold, row.id, patient, row.label, results, [id in right for id in results], len(right),
            labels[results[0]] if results else None, majority[0][0] if majority else None, answer["probabilities"],
            answer["sweep"] and [[id in right for id in ids] for ids in answer["sweep"]],
            answer["normalised"], answer["fusion_sweep"],
        )  # fmt: skip


def _stored(variant: str, outcome: metrics.Outcome) -> dict[str, Any]:
    line = {"variant": variant, "probability": max(outcome.probabilities.values(), default=None)}
    return line | {column: getattr(outcome, column) for column in QUERY_COLUMNS}
