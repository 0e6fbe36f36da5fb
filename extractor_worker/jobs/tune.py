"""Chooses the collection's descriptor and weights from its labels, and its way of tagging from its concepts."""

from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import Any

from psycopg.types.json import Jsonb

from cbidr_sql.sources.decoder import Decoder
from extractor_worker import candidates
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning.cases import LabelFreeCases
from extractor_worker.material import Material
from extractor_worker.methods import multilabel
from extractor_worker.reporting import Report, attempt, reporter, within
from extractor_worker.tuning import fusing, searching, tagging

Tuned = tuple[dict[str, Any], dict[str, Any]]  # what `cbidr_engine.apply_tuning` takes, and what to tell


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    if job.options.get("undo"):
        engine.call("apply_tuning", job.collection, None)
        return {"undone": True, **Material(engine, job.collection).facts["settings"]}
    material, report = Material(engine, job.collection), reporter(job, engine)
    parts: dict[str, Callable[[Material, Job, Report], Tuned]] = {}
    fusion = fusing.in_force(material)
    if "relevance" in job.options and not fusion:
        raise JobFailed("only a fusion's weights can be tuned on judgements; configure criteria, or leave them out")
    if material.facts["label"] or "relevance" in job.options:
        parts["search"] = partial(_tune_fusion, fusion) if fusion else _tune_search
    if material.facts["concepts"]:
        parts["tagging"] = _tune_tagging
    found, failures = attempt(parts, lambda part, share: part(material, job, share), report)
    # Where both tell of the same thing, such as the number of cases, the search's figure stands.
    setting, result = (dict(ChainMap(*sides)) for sides in zip(*found.values(), strict=True))
    engine.call("apply_tuning", job.collection, Jsonb(setting | {"add": job.options.get("add", True)}))
    return result | {f"{name}_not_tuned": cause for name, cause in failures.items()}


def _frozen_inputs(material: Material, job: Job, report: Report) -> list[str]:
    for name in searching.worth_adding(material) if job.options.get("add", True) else []:
        material.engine.call("add_for_tuning", job.collection, name)
    material.settle(report)
    return candidates.frozen_inputs(material)


def _store(material: Material, model: candidates.Model, name: str, report: Report) -> None:
    report(0, "storing")
    model.store(material, name)
    material.settle(report)  # queries change over only when every row has it


def _tune_search(material: Material, job: Job, report: Report) -> Tuned:
    seed = job.options.get("seed", 0)
    if shortage := material.cases(material.rows(seed)).shortage():
        raise JobFailed(shortage)
    inputs = _frozen_inputs(material, job, within(report, 0, 0.7))
    others = {name: candidates.stored(material, name) for name in searching.rivals(material)}
    cases = material.described(material.cases(material.rows(seed)), [*inputs, *others])
    choice, candidate = searching.tune(material, cases, inputs, others, seed, within(report, 0.7, 0.92))
    if candidate.model:
        _store(material, candidate.model, choice.descriptor, within(report, 0.92, 1))
    setting = searching.as_setting(choice)
    names = [attribute.coding["name"] for attribute in cases.attributes]
    weights = choice.attribute_weights or [attribute.weight for attribute in cases.attributes]
    return setting, setting | {
        "inputs": candidate.model.inputs if candidate.model else [],
        "attribute_weights": dict(zip(names, weights, strict=True)),
        "cases": len(cases),
        "precision_at_10_before": choice.before,
        "precision_at_10_after": choice.after,
        "gain": choice.after - choice.before,
    }


def _tune_fusion(fusion: dict[str, Any], material: Material, job: Job, report: Report) -> Tuned:
    relevance, seed = job.options.get("relevance"), job.options.get("seed", 0)
    material.settle(within(report, 0, 0.3))
    cases = material.cases(material.rows(seed, labelled=relevance is None))
    if shortage := (cases if relevance is None else LabelFreeCases.of(cases)).shortage():
        raise JobFailed(shortage)
    rivals = {name: candidates.stored(material, name) for name in fusing.rivals(material, fusion)}
    setting, before, after = fusing.tune(material, fusion, cases, rivals, relevance, seed, within(report, 0.3, 1))
    figures = {"mean_average_precision_before": before, "mean_average_precision_after": after, "gain": after - before}
    return setting, setting | {"cases": len(cases)} | figures


def _tune_tagging(material: Material, job: Job, report: Report) -> Tuned:
    seed = job.options.get("seed", 0)
    cases = material.described(multilabel.cases_for(material, seed), [])
    inputs = _frozen_inputs(material, job, within(report, 0, 0.7))
    others = {name: tagging.stored(material, name) for name in tagging.rivals(material)}
    cases = material.described(cases, [*inputs, *others])
    setting, used, before, after = tagging.tune(material, cases, inputs, others, seed, within(report, 0.7, 0.92))
    if tagging.TAGGER in used and (model := used[tagging.TAGGER].model):
        _store(material, model, tagging.TAGGER, within(report, 0.92, 1))
    chosen = {"tagging": tagging.arguments(setting)}
    figures = {"concept_f1_before": before, "concept_f1_after": after, "gain": after - before}
    return chosen, chosen | {"cases": len(cases)} | figures
