"""Chooses the collection's descriptor and weights."""

from typing import Any

from psycopg.types.json import Jsonb

from extractor_worker import candidates, fusing, training
from extractor_worker.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.material import Material, Report, reporter, within


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    if job.options.get("undo"):
        engine.call("apply_tuning", job.collection, None)
        return {"undone": True, **Material(engine, job.collection).facts["settings"]}
    material, report, seed = Material(engine, job.collection), reporter(job, engine), job.options.get("seed", 0)
    if fusing.in_force(material):
        return _tune_fusion(material, job, report)
    if "relevance" in job.options:
        raise JobFailed("only a fusion's weights can be tuned on judgements; configure criteria, or leave them out")
    if shortage := material.cases(material.rows(seed)).shortage():
        raise JobFailed(shortage)
    for name in training.worth_adding(material) if job.options.get("add", True) else []:
        engine.call("add_for_tuning", job.collection, name)
    material.settle(within(report, 0, 0.7))

    inputs = candidates.frozen_inputs(material)
    others = {name: training.stored(material, name) for name in training.rivals(material)}
    cases = material.described(material.cases(material.rows(seed)), [*inputs, *others])
    choice, candidate = training.tune(material, cases, inputs, others, seed, within(report, 0.7, 0.92))
    job.report(engine, 0.92, "storing")
    if candidate.model:
        candidate.model.store(material, choice.descriptor)
        material.settle(within(report, 0.92, 1))  # searches change over only when every row has it
    setting = training.as_setting(choice)
    engine.call("apply_tuning", job.collection, Jsonb(setting))
    names = [attribute.coding["name"] for attribute in cases.attributes]
    weights = choice.attribute_weights or [attribute.weight for attribute in cases.attributes]
    return setting | {
        "inputs": candidate.model.inputs if candidate.model else [],
        "attribute_weights": dict(zip(names, weights, strict=True)),
        "cases": len(cases),
        "precision_at_10_before": choice.before,
        "precision_at_10_after": choice.after,
        "gain": choice.after - choice.before,
    }


def _tune_fusion(material: Material, job: Job, report: Report) -> dict[str, Any]:
    relevance, seed = job.options.get("relevance"), job.options.get("seed", 0)
    material.settle(within(report, 0, 0.3))
    cases = material.cases(material.rows(seed, labelled=relevance is None))
    if shortage := cases.shortage() if relevance is None or len(set(cases.patients.tolist())) < 10 else None:
        raise JobFailed(shortage)
    rivals = {name: training.stored(material, name) for name in fusing.rivals(material)}
    setting, before, after = fusing.tune(material, cases, rivals, relevance, seed, within(report, 0.3, 1))
    material.engine.call("apply_tuning", job.collection, Jsonb(setting))
    figures = {"mean_average_precision_before": before, "mean_average_precision_after": after, "gain": after - before}
    return setting | {"cases": len(cases)} | figures
