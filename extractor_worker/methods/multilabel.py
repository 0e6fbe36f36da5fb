"""Learning from the concepts: a descriptor for retrieval, or a classifier whose probabilities are the descriptor."""

from typing import Any

from extractor_worker.candidates import Candidate, Model, on_those_left_out, parameters_of
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import tagger
from extractor_worker.learning.cases import Cases
from extractor_worker.learning.tagging import TaggedCases
from extractor_worker.material import Material
from extractor_worker.methods import probe
from extractor_worker.reporting import Report

HEAD_OPTIONS = {"method", "recipe", "seed", "inputs"}


def recipe_of(descriptor: Any) -> str | None:
    """Which of these recipes made it, if any did."""
    recipe = descriptor.recipe or {}
    return recipe.get("recipe", "retrieval") if recipe.get("method") == "multilabel" else None


def needs(material: Material, recipe: dict[str, Any]) -> list[str]:
    is_head = recipe.get("recipe") == "head"
    misplaced = recipe.keys() - HEAD_OPTIONS if is_head else recipe.keys() & {"inputs"}
    if recipe.get("recipe") == "classification":
        misplaced |= recipe.keys() & {"unit_length"}
    if misplaced:
        raise JobFailed(f'option "{min(misplaced)}" does not go with the recipe {recipe.get("recipe", "retrieval")}')
    return probe.needs(material, recipe) if is_head else [material.default]


def cases_for(material: Material, seed: int, among: Cases | None = None) -> TaggedCases:
    """The rows whose concepts are known."""
    rows = material.rows(seed, labelled=False, tagged=True, among=None if among is None else among.ids.tolist())
    return TaggedCases.of(material.cases(rows), [row.concepts for row in rows])


def train(
    material: Material, cases: TaggedCases, recipe: dict[str, Any], job: Job, key: str, report: Report
) -> Candidate:
    if recipe.get("recipe") == "head":
        report(0, "training the classifier")
        return head(material, cases, recipe)
    from extractor_worker.training import concepts  # only these recipes need torch

    return concepts.train(material, cases, recipe, job, key, report)


def head(material: Material, cases: TaggedCases, recipe: dict[str, Any]) -> Candidate:
    given = {name: material.vectors(name, cases.ids) for name in recipe["inputs"]}
    fitted, inputs = tagger.fit(cases, given, recipe.get("seed", 0))
    tensors, concepts = fitted.to_bytes(), [*cases.classes, None]
    parameters = parameters_of("tagger", len(concepts), tensors) | {"concepts": concepts, "cross_fitted": True}
    return on_those_left_out(
        lambda ids: fitted.describe([material.vectors(name, ids) for name in inputs]),
        cases.ids,
        Model(recipe, inputs, parameters, tensors, cases.ids),
    )
