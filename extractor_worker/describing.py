"""From sources to vectors, for rows and uploads alike."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import psycopg
from pgvector import Vector

from cbidr_sql.errors import Unavailable, one_line
from cbidr_sql.images.errors import EmptyRegion, ImageError
from cbidr_sql.sources import Source
from extractor_worker import extractors
from extractor_worker.decoder import Decoder
from extractor_worker.engine import Engine
from extractor_worker.extractors import Extractor


@dataclass(frozen=True)
class Result:
    """A vector, the cause of a failure, or neither where there was nothing to describe."""

    id: int
    vector: Vector | None = None
    cause: str | None = None


def load_extractors(
    engine: Engine, collection: int, wanted: Collection[int] | None = None
) -> tuple[dict[int, Extractor], Unavailable | None]:
    """The extractors that are ready, by descriptor, and why another is not."""
    ready, missing = {}, None
    for descriptor, module, options in engine.rows("extractors_for", collection):
        if wanted is None or descriptor in wanted:
            try:
                extractor = extractors.load(module, options)
                engine.call("check_fingerprint", descriptor, extractor.fingerprint)
                ready[descriptor] = extractor
            except (Unavailable, psycopg.errors.ObjectNotInPrerequisiteState) as error:
                missing = Unavailable(one_line(error))
    return ready, missing


def describe(
    sources: Iterable[tuple[int, Source | None, Collection[int]]],
    ready: dict[int, Extractor],
    decoder: Decoder,
) -> Iterator[tuple[int, list[Result]]]:
    """Each descriptor's results for the (id, source, descriptors) given. An image is decoded once for all."""
    inputs: dict[int, dict[int, Any]] = {descriptor: {} for descriptor in ready}
    results: dict[int, list[Result]] = {descriptor: [] for descriptor in ready}
    for id, source, descriptors in sources:
        wanted = [descriptor for descriptor in descriptors if descriptor in ready]
        steps = list(dict.fromkeys(ready[descriptor].step for descriptor in wanted))
        prepared, cause = {}, None
        try:
            if source is not None and steps:
                prepared = dict(zip(steps, decoder.prepare(source, steps), strict=True))
        except ImageError as error:
            cause = None if isinstance(error, EmptyRegion) else str(error)
        for descriptor in wanted:
            if prepared:
                inputs[descriptor][id] = prepared[ready[descriptor].step]
            else:
                results[descriptor].append(Result(id, cause=cause))

    for descriptor, extractor in ready.items():
        if batch := inputs[descriptor]:
            for id, vector in zip(batch, extractor.describe(list(batch.values())), strict=True):
                finite = np.isfinite(vector).all()
                results[descriptor].append(
                    Result(id, Vector(vector)) if finite else Result(id, cause="the descriptor is not finite")
                )
        yield descriptor, results[descriptor]
