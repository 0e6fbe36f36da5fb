"""Trains a new version of a descriptor."""

from typing import Any

from extractor_worker import training
from extractor_worker.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.material import Material, reporter, within

PROBE_OPTIONS = {"method", "seed", "inputs"}


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    material, report = Material(engine, job.collection), reporter(job, engine)
    recipe = dict(job.options)
    name = recipe.pop("as", recipe["method"])
    needed = [material.default]
    is_probe = recipe["method"] == "probe"
    if misplaced := sorted(recipe.keys() - PROBE_OPTIONS if is_probe else recipe.keys() & {"inputs"}):
        raise JobFailed(f"method {recipe['method']} has no option {', '.join(misplaced)}")
    if is_probe:
        needed = recipe["inputs"] = list(dict.fromkeys(recipe.get("inputs") or training.frozen_inputs(material)))
        inputs = [material.descriptors[input] for input in needed]
        if any(input.recipe for input in inputs) or len({input.reads for input in inputs}) != 1:
            raise JobFailed("a probe's inputs must be untrained descriptors, all of images or all of the embedding")

    material.settle(within(report, 0, 0.02))
    cases = material.described(material.cases(material.rows(recipe.get("seed", 0))), needed)
    model = training.train(material, cases, recipe, job, "", within(report, 0.02, 0.95)).model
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
    }
