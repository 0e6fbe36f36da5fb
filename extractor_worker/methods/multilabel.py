"""Learning from the concepts: a descriptor for retrieval, or a classifier whose probabilities are the descriptor."""

from typing import Any

from extractor_worker import tagging
from extractor_worker.candidates import Candidate
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning.cases import Cases
from extractor_worker.material import Material, Report
from extractor_worker.methods import probe

HEAD_OPTIONS = {"method", "recipe", "seed", "inputs"}


def needs(material: Material, recipe: dict[str, Any]) -> list[str]:
    is_head = recipe.get("recipe") == "head"
    misplaced = recipe.keys() - HEAD_OPTIONS if is_head else recipe.keys() & {"inputs"}
    if recipe.get("recipe") == "classification":
        misplaced |= recipe.keys() & {"unit_length"}
    if misplaced:
        raise JobFailed(f'option "{min(misplaced)}" does not go with the recipe {recipe.get("recipe", "retrieval")}')
    return probe.needs(material, recipe) if is_head else [material.default]


def cases_for(material: Material, seed: int, among: Cases | None = None) -> Cases:
    return tagging.tagged_cases(material, seed, among)


def train(material: Material, cases: Any, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    if recipe.get("recipe") == "head":
        report(0, "training the classifier")
        return tagging.head(material, cases, recipe)
    from extractor_worker import concept_networks  # only these recipes need torch

    return concept_networks.train(material, cases, recipe, job, key, report)
