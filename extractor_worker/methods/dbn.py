"""The mammogram paper's deep belief network."""

from typing import Any

from extractor_worker.candidates import Candidate
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Cases
from extractor_worker.learning.deep_features import train_dbn
from extractor_worker.material import Material
from extractor_worker.reporting import Report
from extractor_worker.training import mammograms
from extractor_worker.training.teaching import HOLDOUT

DEFAULTS = {"sizes": "small", "layer_epochs": 10, "epochs": 40, "learning_rate": 0.02, "holdout": HOLDOUT}


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    design = mammograms.layered(train_dbn, DEFAULTS | recipe)
    return mammograms.train(design, material, cases, recipe, job, key, report)
