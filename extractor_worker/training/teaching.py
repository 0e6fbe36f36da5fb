"""What the methods that train a network share: whom it learns from, and where its checkpoints go."""

import hashlib

import numpy as np

from extractor_worker.engine import Engine
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Cases
from extractor_worker.learning.loop import Progress
from extractor_worker.reporting import Report

HOLDOUT = 1 / 6


def without_holdout(cases: Cases, share: float, seed: int) -> Cases:
    """Leaves out a share of the patients, on whom calibration and tune can judge the network."""
    patients = np.random.default_rng(seed).permutation(np.unique(cases.patients))
    return cases.take(np.isin(cases.patients, patients[round(len(patients) * share) :]))


def progress_of(engine: Engine, job: Job, key: str, examples: bytes, report: Report) -> Progress:
    """`examples` tells what is learned from. A checkpoint of others may have seen those now left out."""
    key += hashlib.sha256(examples).hexdigest()[:16]
    return Progress(
        report, lambda state: engine.call("save_checkpoint", job.id, key, state), engine.call("checkpoint", job.id, key)
    )
