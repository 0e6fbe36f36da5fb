"""Measures the collection's perceptual parameters, a few at a time, and then keeps the ELM current."""

from cbidr_sql.sources.decoder import Decoder
from extractor_worker import meta_learner
from extractor_worker.engine import Engine, cores
from extractor_worker.jobs import Job
from extractor_worker.material import Material

NEVER_FAILS = True


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    material = Material(engine, job.collection)
    # The job is queued again for the rest, behind any images that have come meanwhile.
    if meta_learner.associate(material, at_most=5 * cores()):
        meta_learner.learn(material)
