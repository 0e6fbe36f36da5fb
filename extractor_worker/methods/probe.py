"""A probe on the stored descriptors."""

from typing import Any

from extractor_worker.candidates import Candidate, Model, frozen_inputs, of_probe, parameters_of
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import probe
from extractor_worker.learning.cases import Cases
from extractor_worker.material import Material
from extractor_worker.reporting import Report


def needs(material: Material, recipe: dict[str, Any]) -> list[str]:
    names, known = recipe.get("inputs") or frozen_inputs(material), material.descriptors
    # An input that the probe did not use may have been dropped before a fold trains it again.
    names = recipe["inputs"] = [name for name in dict.fromkeys(names) if name in known]
    inputs = [known[name] for name in names]
    if any(input.recipe for input in inputs) or len({input.reads for input in inputs}) != 1:
        raise JobFailed("a probe's inputs must be untrained descriptors, all of images or all of the embedding")
    return names


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    report(0, "training the probe")
    return fit(material, cases, recipe)


def fit(material: Material, cases: Cases, recipe: dict[str, Any]) -> Candidate:
    fitted, settings = probe.fit(
        cases, {name: material.vectors(name, cases.ids) for name in recipe["inputs"]}, recipe.get("seed", 0)
    )
    inputs, tensors = list(settings.shares), fitted.to_bytes()
    dimensions = fitted.describe([material.vectors(name, cases.ids[:1]) for name in inputs]).shape[1]
    model = Model(recipe, inputs, parameters_of("probe", dimensions, tensors), tensors, cases.ids)
    return of_probe(material, fitted, inputs, model)
