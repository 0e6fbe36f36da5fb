"""The mammogram paper's stacked sparse autoencoder. It needs no labels."""

from typing import Any

from extractor_worker.candidates import Candidate
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Cases, LabelFreeCases
from extractor_worker.learning.deep_features import train_sae
from extractor_worker.material import Material
from extractor_worker.reporting import Report
from extractor_worker.training import mammograms
from extractor_worker.training.teaching import HOLDOUT

DEFAULTS = {"sizes": "small", "layer_epochs": 10, "epochs": 20, "learning_rate": 0.05, "holdout": HOLDOUT}


def cases_for(material: Material, seed: int, among: Cases | None) -> Cases:
    return LabelFreeCases.of(material.cases(material.rows(seed, labelled=False)) if among is None else among)


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    design = mammograms.layered(train_sae, DEFAULTS | recipe)
    return mammograms.train(design, material, cases, recipe, job, key, report)
