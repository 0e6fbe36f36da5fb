"""Trains a new version of a descriptor."""

from typing import Any

from cbidr_sql.sources.decoder import Decoder
from extractor_worker import methods
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job
from extractor_worker.material import Material
from extractor_worker.reporting import reporter, within


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    material, report = Material(engine, job.collection), reporter(job, engine)
    recipe = dict(job.options)
    name = recipe.pop("as", recipe["method"])
    method = methods.of(recipe)
    material.settle(within(report, 0, 0.02))
    if hasattr(method, "run"):
        return dict(method.run(material, name, recipe, job, within(report, 0.02, 1)))

    cases = methods.cases_to_learn(material, recipe, recipe.get("seed", 0))
    model = method.train(material, cases, recipe, job, "", within(report, 0.02, 0.95)).model
    assert model is not None
    job.report(engine, 0.95, "storing")
    model.store(material, name)
    material.settle(within(report, 0.95, 1))
    return {
        "descriptor": name,
        "version": material.descriptors[name].version,
        "dimensions": model.parameters["dimensions"],
        "inputs": model.inputs,
        "trained_on": len(model.trained_on),
        "left_out": len(cases) - len(model.trained_on),
        **model.parameters.get("told", {}),
    }
