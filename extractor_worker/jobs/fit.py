"""Fits the extractors that wait for a model, each on a seeded sample of the rows that its step can prepare."""

from collections.abc import Mapping, Sequence
from typing import Any

from psycopg.types.json import Jsonb

from cbidr_sql.sources.decoder import Decoder, Step
from extractor_worker import extractors
from extractor_worker.decoders import Decoders
from extractor_worker.describing import Ready, Result, describe_inputs, prepare_inputs, source_reader
from extractor_worker.engine import Engine
from extractor_worker.jobs import Job
from extractor_worker.jobs.describe import store

NEVER_FAILS = True
ROWS_AT_ONCE = 32


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    rows = engine.rows("take_rows_to_fit", job.collection, job.id)
    versions = {version.descriptor: version for version in engine.rows("unfitted", job.collection)}
    errors: list[Exception] = []  # one extractor's trouble must not hold up the others
    with Decoders(decoder) as decoders:
        samples = _sample(job, engine, rows, versions, decoders, errors)
    fits = {}
    for descriptor, inputs in samples.items():
        try:
            fits[descriptor] = _fit(versions[descriptor], inputs)
        except Exception as error:
            errors.append(error)

    with engine.connection.transaction():  # together, so that their other rows share jobs, and are decoded once
        stored = []
        for descriptor, (tensors, fingerprint, results) in fits.items():
            parameters = Jsonb({"digest": extractors.digest(tensors), "images": len(results)})
            if engine.call("store_fit", job.collection, job.id, descriptor, parameters, tensors):
                engine.call("check_fingerprint", descriptor, fingerprint)
                store(job, engine, descriptor, results)
                stored.append(descriptor)
        if stored:
            engine.call("queue_fitted", job.collection, stored)
    if errors:
        raise errors[0]


def _sample(
    job: Job,
    engine: Engine,
    rows: Sequence[Any],
    versions: Mapping[int, Any],
    decoders: Decoders,
    errors: list[Exception],
) -> dict[int, dict[int, Any]]:
    """Each version's inputs by id, if it has any. Rows that have none get their result on the way."""
    source_of = source_reader(engine, job.collection)
    steps: dict[int, Step] = {d: extractors.module(v.module).step(v.options) for d, v in versions.items()}
    samples: dict[int, dict[int, Any]] = {descriptor: {} for descriptor in versions}

    def prepare(row: Any, decoder: Decoder) -> dict[int, Any]:
        return prepare_inputs(row.id, {d: steps[d] for d in row.descriptors if d in steps}, source_of, decoder)

    for start in range(0, len(rows), ROWS_AT_ONCE):
        if not steps:
            break
        job.report(engine, start / len(rows), "fitting")
        part = rows[start : start + ROWS_AT_ONCE]
        prepared = dict(zip((row.id for row in part), decoders.map(prepare, part), strict=True))
        for descriptor in list(steps):
            given = {id: inputs[descriptor] for id, inputs in prepared.items() if descriptor in inputs}
            if held_up := [input for input in given.values() if isinstance(input, Exception)]:
                errors.append(held_up[0])
                del steps[descriptor], samples[descriptor]
                continue
            store(job, engine, descriptor, [input for input in given.values() if isinstance(input, Result)])
            room = versions[descriptor].sample - len(samples[descriptor])
            usable = [(id, input) for id, input in given.items() if not isinstance(input, Result)]
            samples[descriptor].update(usable[:room])
            if len(usable) >= room:
                del steps[descriptor]
    return {descriptor: inputs for descriptor, inputs in samples.items() if inputs}


def _fit(version: Any, inputs: Mapping[int, Any]) -> tuple[bytes, str, list[Result]]:
    """The model, its extractor's fingerprint, and the results of the sample, which need not be decoded again."""
    tensors, extractor = extractors.fit(version.module, version.options, list(inputs.values()))
    return tensors, extractor.fingerprint, describe_inputs(Ready(extractor, dimensions=version.dimensions), inputs)
