"""A module for each method of `cbidr train`, named after it. It feeds a collection to `learning`.

One that makes a descriptor from given cases has `train(material, cases, recipe, job, key, report) -> Candidate`,
which each fold of an evaluation calls too; `key` names its checkpoint among the job's. If it needs other descriptors
than the default, `needs(material, recipe)` completes the recipe and names them. If it learns from something else than
the labels, `cases_for(material, seed, among)` gives its cases: all of them, or those among a fold's.

Any other has `run(material, name, recipe, job, report)`, which stores what it makes and returns the job's result.
"""

from collections.abc import Mapping
from typing import Any

from extractor_worker.learning.cases import Cases
from extractor_worker.loading import load_module
from extractor_worker.material import Material


def of(recipe: Mapping[str, Any]) -> Any:
    return load_module(f"{__name__}.{recipe['method']}")


def can_retrain(recipe: Mapping[str, Any] | None) -> bool:
    """Whether a descriptor with this recipe can be trained again on given cases, as a fold must."""
    return recipe is not None and hasattr(of(recipe), "train")


def cases_to_learn(material: Material, recipe: dict[str, Any], seed: int, among: Cases | None = None) -> Cases:
    """What the method's `train` takes. Raises JobFailed if they are too few."""
    method = of(recipe)
    needed = method.needs(material, recipe) if hasattr(method, "needs") else [material.default]
    if hasattr(method, "cases_for"):
        cases: Cases = method.cases_for(material, seed, among)
    else:
        cases = material.cases(material.rows(seed)) if among is None else among.labelled()
    return material.described(cases, needed)
