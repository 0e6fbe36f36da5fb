"""Verifies a collection's vectors and indexes against its rows and, on request, mends them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from cbidr_sql.sources.decoder import Decoder
from extractor_worker.describing import describe, load_extractors, source_reader
from extractor_worker.engine import Engine
from extractor_worker.index.auditing import AuditedIndex
from extractor_worker.jobs import Job
from extractor_worker.jobs.describe import stored_results
from extractor_worker.material import Material
from extractor_worker.reporting import Report, reporter, within

SAMPLE = 100
ROWS_AT_ONCE = 32
EXAMPLES = 5
TOLERANCE = 1e-3  # of a vector's length: another processor rounds a network's sums otherwise

Finding = tuple[str, int, Sequence[int]]  # what is wrong, how often, and with which rows


def run(job: Job, engine: Engine, decoder: Decoder) -> dict[str, Any]:
    report, rebuild = reporter(job, engine), bool(job.options.get("rebuild"))
    sample = SAMPLE if job.options.get("sample") is None else job.options["sample"]
    descriptors = engine.rows("checkable", job.collection)
    lines, sound, mendable = [], True, True
    for n, descriptor in enumerate(descriptors):
        share = within(report, n / len(descriptors), (n + 1) / len(descriptors), f"{descriptor.name}: ")
        share(0, "checking")
        findings = list(_stored_state(job, engine, descriptor.id))
        compared, unreadable = 0, list[int]()
        if not descriptor.copied:
            compare = partial(_compare, job, engine, decoder, descriptor.id, share)
            compared, wrong, unreadable = compare(sample)
            if wrong and rebuild and compared >= sample:  # there may be more outside the sample
                compared, wrong, unreadable = compare(None)
            findings += [("vectors that differ from a new computation", len(wrong), wrong)] if wrong else []
        if rebuild:
            _rebuild(job, engine, descriptor.id, [id for _, _, ids in findings for id in ids])
        if unreadable:  # not described again: that would trade a vector, maybe the right one, for a failure
            findings.append(("rows that can no longer be described", len(unreadable), unreadable))
            mendable = False
        sound &= not findings
        verdict = f"sound; {compared} vectors computed again" if compared else "sound"
        lines += [
            {"descriptor": descriptor.name, "version": descriptor.version, "finding": finding, "count": count,
             "examples": list(ids[:EXAMPLES])}
            for finding, count, ids in findings or [(verdict, 0, [])]
        ]  # fmt: skip
    if rebuild:
        Material(engine, job.collection).settle(within(report, 0.99, 1))
    return {"sound": sound, "mendable": mendable, "lines": lines}


@contextmanager
def _one_snapshot(job: Job, engine: Engine) -> Iterator[None]:
    with ExitStack() as held:
        if engine.call("collection_is_distributed", job.collection):
            # Nodes share no snapshot, so another session keeps the other workers from writing meanwhile.
            other = held.enter_context(Engine(engine.url))
            held.enter_context(other.connection.transaction())
            other.call("lock_upkeep", job.collection)
            other.call("lock_collection", job.collection)
        held.enter_context(engine.connection.transaction())
        engine.connection.execute("set transaction isolation level repeatable read, read only")
        yield


def _stored_state(job: Job, engine: Engine, descriptor: int) -> Iterator[Finding]:
    with _one_snapshot(job, engine):
        if _is_checkable(job, engine, descriptor):
            yield from ((problem, len(ids), ids) for problem, ids in engine.rows("wrong_rows", descriptor))
            faults = (
                engine.rows("index_faults", descriptor) or AuditedIndex(engine, job.collection, descriptor).faults()
            )
            yield from ((problem, count, []) for problem, count in faults)


def _compare(
    job: Job, engine: Engine, decoder: Decoder, descriptor: int, report: Report, at_most: int | None
) -> tuple[int, list[int], list[int]]:
    """How many rows were sampled, those whose vector is not what their source gives now, and those that now fail."""
    ids = engine.call("described_rows", descriptor, at_most, job.id)
    ready, missing = load_extractors(engine, job.collection, [descriptor] if ids else [])
    if missing:
        raise missing

    wrong, unreadable, results_of = [], [], partial(stored_results, engine)
    for start in range(0, len(ids), ROWS_AT_ONCE):
        report(start / len(ids), "computing again")
        with _one_snapshot(job, engine):
            stored = dict(engine.rows("trusted_vectors", descriptor, ids[start : start + ROWS_AT_ONCE]))
            wanted = dict.fromkeys(stored, (descriptor,))
            for _, results in describe(wanted, ready, source_reader(engine, job.collection), decoder, results_of):
                unreadable += [result.id for result in results if result.cause]
                wrong += [r.id for r in results if not r.cause and _differs(r.vector, stored[r.id])]
    return len(ids), sorted(wrong), sorted(unreadable)


def _differs(fresh: Any, stored: Any) -> bool:
    if fresh is None or stored is None:
        return fresh is not stored
    right, found = (vector.to_numpy().astype(np.float64) for vector in (fresh, stored))
    return bool(np.linalg.norm(right - found) > TOLERANCE * np.linalg.norm(right))


def _rebuild(job: Job, engine: Engine, descriptor: int, wrong: list[int]) -> None:
    """Upkeep does the work. Until then searches scan, and pass the wrong rows over."""
    with engine.connection.transaction():
        engine.call("lock_upkeep", job.collection)
        if _is_checkable(job, engine, descriptor):
            engine.call("reset_index", descriptor)
            engine.call("redo_rows", job.collection, wrong)


def _is_checkable(job: Job, engine: Engine, descriptor: int) -> bool:
    """False once it has been dropped, or all its rows are void."""
    return any(row.id == descriptor for row in engine.rows("checkable", job.collection))
