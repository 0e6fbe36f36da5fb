"""The mammogram paper's stacked sparse autoencoder. It needs no labels."""

from typing import Any

from extractor_worker import mammogram_training
from extractor_worker.candidates import Candidate
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Cases
from extractor_worker.learning.deep_features import train_sae
from extractor_worker.material import Material, Report, within
from extractor_worker.teaching import HOLDOUT

DEFAULTS = {"sizes": "small", "layer_epochs": 10, "epochs": 20, "learning_rate": 0.05, "holdout": HOLDOUT}


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    return mammogram_training.train_stack(train_sae, DEFAULTS | recipe, material, cases, recipe, job, key, report)


def run(material: Material, name: str, recipe: dict[str, Any], job: Job, report: Report) -> dict[str, Any]:
    """`cbidr train` learns from the unlabelled rows too."""
    cases = material.cases(material.rows(recipe.get("seed", 0), labelled=False))
    model = train(material, cases, recipe, job, "", within(report, 0, 0.9)).model
    assert model is not None
    model.store(material, name)
    material.settle(within(report, 0.9, 1))
    version, dimensions = material.descriptors[name].version, model.parameters["dimensions"]
    return {"descriptor": name, "version": version, "dimensions": dimensions, "trained_on": len(model.trained_on)}
