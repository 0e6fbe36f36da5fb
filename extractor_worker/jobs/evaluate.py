"""Cross-validates the collection, and stores the figures, each query's result and the report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from psycopg.types.json import Jsonb

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.evaluation import auto, caveats, concepts, metrics, sampling
from extractor_worker.evaluation.folding import FUSION, SWEEP, TUNE, Evaluation
from extractor_worker.evaluation.report import render
from extractor_worker.evaluation.splits import splits
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning.cases import Cases, Split
from extractor_worker.material import Material
from extractor_worker.reporting import Report, attempt, reporter, within
from extractor_worker.tuning import fusing, searching

CURVE_DEPTH = 50
SWEEP_QUERIES = 600
PARAMETERS_WORTH_COMPARING = 10
QUERY_COLUMNS = ("fold", "id", "label", "results", "relevant", "nearest_label", "diagnosis")


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    material, report, options = Material(engine, job.collection), reporter(job, engine), job.options
    material.settle(within(report, 0, 0.01))
    depth = max(CURVE_DEPTH, options.get("k", 10))
    evaluation = Evaluation(job, material, fusing.in_force(material), depth, options.get("seed", 0))
    parts: dict[str, Callable[[Evaluation, Report], Any]] = {}
    if material.facts["label"] or "relevance" in options:
        parts["search"] = _measure_search
    if material.facts["concepts"]:
        parts["tagging"] = concepts.measure
    found, failures = attempt(parts, lambda part, share: part(evaluation, share), within(report, 0.01, 1))

    summaries = {name: summary for name, (summary, _) in found.items()}
    notes = [note for summary in summaries.values() for note in summary["notes"]]
    notes += [f"{name.capitalize()} was not evaluated: {cause}." for name, cause in failures.items()]
    whole = summaries.get("tagging", {}) | summaries.get("search", {})
    if "tagging" in summaries:
        whole |= {"tagging": summaries["tagging"], "intervals": summaries["tagging"]["intervals"] | whole["intervals"]}
    whole |= {
        "evaluation": job.id, "collection": material.facts["source"], "seed": evaluation.seed,
        "notes": list(dict.fromkeys(notes)),
    }  # fmt: skip
    queries = [query for _, own in found.values() for query in own]
    engine.call("store_evaluation", job.id, Jsonb(whole), render(whole), Jsonb(queries))
    return {"evaluation": job.id}


def _measure_search(evaluation: Evaluation, report: Report) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The summary of search and diagnosis, and each query's line."""
    material, options = evaluation.material, evaluation.job.options
    variants, ks = _variants(evaluation), sorted({10, options.get("k", 10)})
    if TUNE in variants and not evaluation.fusion:
        evaluation = replace(evaluation, inputs=evaluation.tuning_inputs(), rivals=searching.rivals(material))
    named = [variant for variant in variants if variant not in (TUNE, FUSION)]
    needed = [material.default, *evaluation.inputs, *evaluation.rivals, *named]
    rows, cases, notes = sampling.sample(
        material, evaluation.seed, list(dict.fromkeys(needed)), within(report, 0, 0.2), labelled=evaluation.by_label
    )
    parameters = material.engine.rows("parameters", material.collection)
    with_auto = options.get(
        "auto",
        evaluation.by_label
        and not options.get("descriptors")
        and ("auto" in material.configured or len(parameters) >= PARAMETERS_WORTH_COMPARING),
    )
    end = 0.5 if with_auto else 1

    made = splits(cases, options)
    runs = [(variant, made) for variant in variants]
    has_patients = any(row.patient is not None for row in rows)
    if has_patients and options.get("split") == "random":  # the same by patient, to show the leak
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
    whole = headline | sampling.extent(rows, cases, made, options)
    whole |= {"figures": figures, "leak": leak, "notes": notes, "variants": summaries}
    if with_auto:
        sides = [sampling.sides(rows, split, evaluation.seed)[:2] for split in made]
        whole["meta_learner"] = auto.measure(evaluation, sides, within(report, end, 1, "auto, "))
    return whole, queries


def _variants(evaluation: Evaluation) -> list[str]:
    """The first is the headline: by default, what a search uses today."""
    material, options = evaluation.material, evaluation.job.options
    untrained, default = material.untrained, material.default
    tuned = "descriptor" in material.tuned
    named = options.get("descriptors")
    # A fine-tuned network is trained again for every fold, so it joins only on request.
    quick = [
        name
        for name, d in material.descriptors.items()
        if (name in untrained or (d.recipe and d.recipe["method"] == "probe")) and name != searching.TUNED
    ]
    fusion = [FUSION] if evaluation.fusion else []
    if FUSION in (named or []) and not fusion:
        raise JobFailed("the collection has no fusion of several descriptors; cbidr.configure sets its criteria")
    listed = named or [*fusion, default, *(name for name in quick if name not in material.tuned.get("added", []))]
    variants = [TUNE] * options.get("tune", tuned and not named) + [
        TUNE if name == searching.TUNED else name for name in listed
    ]
    return list(dict.fromkeys(variants))


def _cross_validate(
    evaluation: Evaluation, variant: str, rows: Sequence[Any], cases: Cases, folds: Sequence[Split], report: Report
) -> tuple[list[dict[str, Any]], list[metrics.Outcome]]:
    chosen, sweep = [], -(-SWEEP_QUERIES // len(folds))
    outcomes: list[metrics.Outcome] = []
    for n, split in enumerate(folds):
        kept, held_out, numbers = sampling.sides(rows, split, evaluation.seed)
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
