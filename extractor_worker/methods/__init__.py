"""A module for each method of `cbidr train`, named after it. It feeds a collection to `learning`.

One that makes a descriptor from labelled cases has `train(material, cases, recipe, job, key, report) -> Candidate`,
which each fold of an evaluation calls too; `key` names its checkpoint among the job's. If it needs other descriptors
than the default, `needs(material, recipe)` completes the recipe and names them. If it learns from something else than
the labels, `cases_for(material, seed, among=None)` gives its cases.

Any other has `run(material, name, recipe, job, report)`, which stores what it makes and returns the job's result.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def of(recipe: Mapping[str, Any]) -> Any:
    return import_module(f"{__name__}.{recipe['method']}")


def can_retrain(recipe: Mapping[str, Any] | None) -> bool:
    """Whether a descriptor with this recipe can be trained again on given cases, as a fold must."""
    return recipe is not None and hasattr(of(recipe), "train")
