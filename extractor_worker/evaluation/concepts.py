"""Cross-validates `cbidr.concepts`, beside the nearest neighbour's concepts and the commonest ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from psycopg.types.json import Jsonb

from cbidr_sql.client import Client
from extractor_worker import candidates
from extractor_worker.candidates import Candidate
from extractor_worker.evaluation import caveats, sampling
from extractor_worker.evaluation.folding import TUNE, Evaluation
from extractor_worker.evaluation.metrics import interval
from extractor_worker.evaluation.scratch import Scratch, scratch, unless_absent
from extractor_worker.evaluation.splits import splits
from extractor_worker.jobs import JobFailed
from extractor_worker.learning.cases import Cases, Floats
from extractor_worker.learning.tagging import commonest, f1
from extractor_worker.material import MAX_TRAINING_ROWS, Material
from extractor_worker.methods import multilabel
from extractor_worker.reporting import Report, within
from extractor_worker.tuning import searching, tagging

FIGURES = {"concept_f1": "tags", "concept_f1_nearest": "nearest", "concept_f1_baseline": "commonest"}
MAX_BASELINE_TAGS = 100


def measure(shared: Evaluation, report: Report) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The summary, and each query's line. The first variant is the headline."""
    material, seed = shared.material, shared.seed
    options = {key: value for key, value in shared.job.options.items() if key != "relevance"}
    variants = _variants(material, options)
    tunes = TUNE in variants
    evaluation = replace(shared, inputs=shared.tuning_inputs() * tunes, rivals=tagging.rivals(material) * tunes)
    needed = [material.default, *evaluation.inputs, *evaluation.rivals, *(v for v in variants if v != TUNE)]
    rows, cases, notes = sampling.sample(
        material, seed, list(dict.fromkeys(needed)), within(report, 0, 0.2), labelled=False, tagged=True
    )

    made = splits(cases, options)
    chosen: dict[str, list[Any]] = {variant: [] for variant in variants}
    lines: dict[str, list[dict[str, Any]]] = {variant: [] for variant in variants}
    baselines = []
    for n, split in enumerate(made):
        kept, held_out, numbers = sampling.sides(rows, split, seed)
        share = within(within(report, 0.2, 1), n / len(made), (n + 1) / len(made), f"fold {n + 1} of {len(made)}: ")
        work = partial(_fold, evaluation, variants, kept, held_out, share)
        fold = evaluation.resumed(("concepts", variants, kept, held_out), work)
        baselines.append(baseline([row.concepts for row in kept]))
        truths = [
            {"fold": n + 1, "id": row.id, "patient": patient, "concepts": row.concepts, "commonest": baselines[-1]}
            for row, patient in zip(held_out, cases.patients[numbers], strict=True)
        ]
        for variant, own in fold.items():
            chosen[variant].append(own["chosen"])
            lines[variant] += [truth | answer for truth, answer in zip(truths, own["answers"], strict=True)]

    summaries = [{"variant": v, "chosen": chosen[v]} | _summarise(lines[v], seed) for v in variants]
    query = "select concept, name from vocabulary where collection = %s and concept = any(%s)"
    listed = summaries[0]["per_concept"]
    for concept, name in material.engine.connection.execute(query, [material.collection, list(listed)]):
        listed[concept]["name"] = name
    leak = caveats.leaks(cases, made, material.vectors(material.default, cases.ids))
    notes += caveats.notes(rows, made, options, leak, summaries[0]) + _unless_beaten(summaries[0])
    whole = {"figures": list(FIGURES), "baselines": baselines, "leak": leak, "notes": notes, "variants": summaries}
    stored = [
        {key: line[key] for key in ("fold", "id", "concepts", "tags", "results")}
        | {"variant": f"{variant} (concepts)", "relevant": [], "concept_f1": figure}
        for variant, own in lines.items()
        for line, figure in zip(own, _f1(own, "tags").tolist(), strict=True)
    ]
    return summaries[0] | sampling.extent(rows, cases, made, options) | whole, stored


def baseline(lists: Sequence[Sequence[str]]) -> list[str]:
    """As many of the commonest concepts as score best on these lists; it may be none."""
    concepts, sets = commonest(lists)[:MAX_BASELINE_TAGS], list(map(set, lists))
    hits = np.array([[False, *(concept in own for concept in concepts)] for own in sets]).cumsum(axis=1)
    figures = f1(hits, np.arange(len(concepts) + 1), np.array([[len(own)] for own in sets]))
    return concepts[: figures.mean(axis=0).argmax()]


def _variants(material: Material, options: Mapping[str, Any]) -> list[str]:
    """By default, what tags today comes first. A network is trained again for every fold, so it joins on request."""
    named, added = options.get("descriptors"), material.tuned.get("added", [])
    heads = [name for name, descriptor in material.descriptors.items() if multilabel.recipe_of(descriptor) == "head"]
    quick = [name for name in candidates.frozen_inputs(material) + heads if name not in (*added, tagging.TAGGER)]
    listed = [
        TUNE if name in (searching.TUNED, tagging.TAGGER) else name for name in named or [material.default, *quick]
    ]
    return list(dict.fromkeys([TUNE] * options.get("tune", "tagging" in material.tuned and not named) + listed))


def _fold(
    evaluation: Evaluation, variants: Sequence[str], kept: Sequence[Any], held_out: Sequence[Any], report: Report
) -> dict[str, Any]:
    """For each variant, what it chose and its answer for each held-out row."""
    with scratch(evaluation.material, evaluation.job, kept, held_out) as fold:
        cases = fold.material.cases(fold.material.rows(evaluation.seed, MAX_TRAINING_ROWS, labelled=False))
        settings = {}
        needed: dict[str, Candidate] = {}
        for variant in variants:
            settings[variant], used = _learn(evaluation, variant, cases, within(report, 0, 0.5))
            needed |= used
        for name, candidate in needed.items():
            id = fold.add(name, candidate.vectors, [evaluation.material.distance_of(name)])
            if candidate.model and "concepts" in candidate.model.parameters:
                parameters = Jsonb(candidate.model.parameters)
                model = fold.material.engine.call("add_model", fold.material.collection, "classifier", parameters, id)
                fold.material.engine.call("use_model", model)
        answers = fold.ask(partial(_ask, fold, settings), lambda share: report(0.5 + share / 2, "tagging"))
    return {v: {"chosen": settings[v], "answers": [answer[v] for answer in answers]} for v in variants}


def _learn(
    evaluation: Evaluation, variant: str, cases: Cases, report: Report
) -> tuple[dict[str, Any], dict[str, Candidate]]:
    """The arguments of `cbidr.concepts`, and the descriptors that they name."""
    material, setting, told = evaluation.material, tagging.untuned(evaluation.material), {}
    if variant == TUNE:
        others = {name: evaluation.candidate(name, cases, report) for name in evaluation.rivals}
        try:
            taught = material.described(multilabel.cases_for(material, evaluation.seed, cases), evaluation.inputs)
        except JobFailed:  # tune would refuse, and the collection would stay as it is
            told = {"too_small": True}
        else:
            for other in others.values():
                taught = taught.having(other.vectors)
            setting, used, *_ = tagging.tune(material, taught, evaluation.inputs, others, evaluation.seed, report)
            return tagging.arguments(setting), used
    elif variant in tagging.classifiers(material) and variant != material.default:
        setting |= {"method": "classifier", "classifier": variant, "blend": 1}
    else:
        setting["descriptor"] = variant
    if setting["blend"] and not setting["classifier"]:
        raise JobFailed(f"the method {setting['method']} is configured, and there is no classifier")
    names = filter(None, (setting["descriptor"], setting["classifier"]))
    return tagging.arguments(setting) | told, {name: evaluation.candidate(name, cases, report) for name in names}


def _ask(fold: Scratch, settings: Mapping[str, Mapping[str, Any]], client: Client, n: int) -> dict[str, Any]:
    def tags(**arguments: Any) -> list[Any]:
        arguments.pop("too_small", None)
        return unless_absent(client.concepts, fold.table, like_upload=fold.uploads[n], **arguments)

    nearest = {
        name: [tag.concept for tag in tags(descriptor=name, method="nearest", distance="cosine")]
        for name in {setting["descriptor"] for setting in settings.values()}
    }
    given = {variant: tags(**setting) for variant, setting in settings.items()}
    return {
        variant: {
            "tags": [tag.concept for tag in own],
            "results": list(dict.fromkeys(id for tag in own for id in tag.ids)),
            "nearest": nearest[settings[variant]["descriptor"]],
        }
        for variant, own in given.items()
    }


def _f1(lines: Sequence[Mapping[str, Any]], answer: str) -> Floats:
    counts = [(len({*line[answer]} & {*line["concepts"]}), len(line[answer]), len(line["concepts"])) for line in lines]
    return f1(*np.array(counts).T)


def _summarise(lines: Sequence[Mapping[str, Any]], seed: int) -> dict[str, Any]:
    values = {figure: _f1(lines, answer) for figure, answer in FIGURES.items()}
    values["gain_over_nearest"] = values["concept_f1"] - values["concept_f1_nearest"]
    values["gain_over_baseline"] = values["concept_f1"] - values["concept_f1_baseline"]
    patients = [line["patient"] for line in lines]
    own, nearest = _by_concept(lines, "tags"), _by_concept(lines, "nearest")
    return {figure: float(each.mean()) for figure, each in values.items()} | {
        "queries": len(lines),
        "intervals": {figure: interval(each, patients, seed) for figure, each in values.items()},
        "per_concept": {c: figures | {"f1_nearest": nearest.get(c, {}).get("f1", 0)} for c, figures in own.items()},
    }


def _by_concept(lines: Sequence[Mapping[str, Any]], answer: str) -> dict[str, dict[str, Any]]:
    true, given = (Counter(concept for line in lines for concept in line[key]) for key in ("concepts", answer))
    hits = Counter(concept for line in lines for concept in {*line[answer]} & {*line["concepts"]})
    return {
        concept: {
            "images": true[concept],
            "given": given[concept],
            "precision": hits[concept] / given[concept] if given[concept] else None,
            "recall": hits[concept] / true[concept] if true[concept] else None,
            "f1": float(f1(hits[concept], given[concept], true[concept])),
        }
        for concept in sorted(true | given, key=lambda concept: (-true[concept], concept))
    }


def _unless_beaten(headline: Mapping[str, Any]) -> list[str]:
    if headline["intervals"]["gain_over_baseline"][0] > 0:
        return []
    return [
        f"Tagging does not {'clearly ' * (headline['gain_over_baseline'] > 0)}beat the baseline that always answers "
        f"the commonest tags: F1 is {headline['concept_f1']:.1%} against {headline['concept_f1_baseline']:.1%}. "
        "As they are described, these images carry too little about their concepts, or are too few to show it."
    ]
