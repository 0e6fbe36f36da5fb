"""Fits the probabilities of `cbidr.diagnose` for each descriptor that needs it."""

from psycopg.types.json import Jsonb

from cbidr_sql.sources.decoder import Decoder
from extractor_worker import candidates
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job, JobFailed
from extractor_worker.learning import calibration
from extractor_worker.material import Material

NEVER_FAILS = True


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    for descriptor, name, rows, relabelled in engine.rows("due_calibrations", job.collection):
        job.report(engine, 0, "calibrating")
        material = Material(engine, job.collection)
        factors = [attribute.get("factor", 1) for attribute in material.facts["attributes"]]
        descriptors = material.descriptors
        if name not in descriptors:  # dropped meanwhile
            continue
        needed = [name, *(other.name for other in descriptors.values() if other.id in descriptors[name].inputs)]
        labelled = material.rows(seed=0)
        try:
            cases = material.described(material.cases(labelled), needed)
            fit = calibration.fit(cases, candidates.stored(material, name).trials(cases, 0), factors)
        except JobFailed:
            fit = None
        made_on = {"factors": factors, "rows": rows, "cases": len(labelled), "relabelled": relabelled}
        engine.call("store_calibration", descriptor, Jsonb({"fit": fit, **made_on}))
