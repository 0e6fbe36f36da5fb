"""The mammogram paper's convolutional network, trained on the crops around the lesions."""

from typing import Any

from extractor_worker.candidates import Candidate
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Cases
from extractor_worker.learning.deep_features import train_cnn
from extractor_worker.material import Material
from extractor_worker.reporting import Report
from extractor_worker.training import mammograms
from extractor_worker.training.teaching import HOLDOUT

DEFAULTS = {"finder": "convergence", "epochs": 15, "learning_rate": 0.001, "holdout": HOLDOUT}


def train(material: Material, cases: Cases, recipe: dict[str, Any], job: Job, key: str, report: Report) -> Candidate:
    options: dict[str, Any] = DEFAULTS | recipe
    design = mammograms.Design(train_cnn, {"finder": options["finder"]}, options)
    return mammograms.train(design, material, cases, recipe, job, key, report)
