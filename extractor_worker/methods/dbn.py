"""The mammogram paper's deep belief network."""

from typing import Any

from extractor_worker import mammogram_training
from extractor_worker.candidates import Candidate
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Cases
from extractor_worker.learning.deep_features import train_dbn
from extractor_worker.material import Material, Report
from extractor_worker.teaching import HOLDOUT

DEFAULTS = {"sizes": "small", "layer_epochs": 10, "epochs": 40, "learning_rate": 0.02, "holdout": HOLDOUT}


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    return mammogram_training.train_stack(train_dbn, DEFAULTS | recipe, material, cases, recipe, job, key, report)
