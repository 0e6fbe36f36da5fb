"""From sources to vectors, for rows and uploads alike."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector import Vector

from cbidr_sql.errors import Unavailable, one_line
from cbidr_sql.images.errors import EmptyRegion, ImageError
from cbidr_sql.pacs.archive import PacsUnavailable
from cbidr_sql.sources import Source
from cbidr_sql.sources.decoder import Decoder, Step
from cbidr_sql.sources.rows import read_row
from extractor_worker import extractors
from extractor_worker.engine import Engine
from extractor_worker.extractors import Extractor
from extractor_worker.pacs.ahead import in_parts

LONGEST_VECTOR = 1e18  # past it, float32 distances overflow


@dataclass(frozen=True)
class Result:
    """A vector, the cause of a failure, or neither where there was nothing to describe."""

    id: int
    vector: Vector | None = None
    cause: str | None = None


@dataclass(frozen=True)
class Ready:
    """`inputs` are the descriptors that it is computed from, if not from the image."""

    extractor: Extractor
    inputs: Sequence[int] = ()
    dimensions: int | None = None


def model_of(engine: Engine, model: int) -> bytes:
    query = "select tensors from models where id = %s"
    return bytes(engine.connection.execute(query, [model], binary=True).fetchall()[0][0])


def load_extractors(
    engine: Engine, collection: int, wanted: Collection[int] | None = None
) -> tuple[dict[int, Ready], Unavailable | None]:
    """The extractors that are ready, by descriptor, and why another is not."""
    ready, missing = {}, None
    for descriptor, module, options, inputs, model, dimensions in engine.rows("extractors_for", collection):
        if wanted is None or descriptor in wanted:
            try:
                extractor = extractors.load(module, options, model and partial(model_of, engine, model))
                engine.call("check_fingerprint", descriptor, extractor.fingerprint)
                ready[descriptor] = Ready(extractor, inputs, dimensions)
            except (Unavailable, psycopg.errors.ObjectNotInPrerequisiteState) as error:
                missing = Unavailable(one_line(error))
    return ready, missing


def source_reader(engine: Engine, collection: int) -> Callable[[int], Source | None]:
    read = engine.connection.execute("select source_sql(collection_for_worker(%s))", [collection]).fetchall()[0][0]
    return partial(read_row, engine.connection, read)


def describe(
    wanted: Mapping[int, Collection[int]],
    ready: Mapping[int, Ready],
    source_of: Callable[[int], Source | None],
    decoder: Decoder,
    results_of: Callable[[int, list[int]], Iterable[Result]] = lambda descriptor, ids: [],
) -> Iterator[tuple[int, list[Result]]]:
    """Each descriptor's results, for the descriptors wanted of each id. An image is decoded once for all.

    `results_of` is asked for a descriptor's inputs after those have been yielded. An id that it lacks gets no result.
    An error that is no row's fault is raised at the end, so that it holds up no other descriptor.
    Rows in a PACS are described a few at a time while the next are fetched, so a descriptor may be yielded often.
    """
    errors: list[Exception] = []

    def described(descriptor: int, inputs: Mapping[int, Any]) -> Iterator[tuple[int, list[Result]]]:
        try:
            results = describe_inputs(ready[descriptor], inputs)
        except Exception as error:
            errors.append(error)
        else:
            yield descriptor, results

    steps = {
        id: {d: step for d in descriptors if d in ready and (step := ready[d].extractor.step)}
        for id, descriptors in wanted.items()
    }
    for part, read in in_parts(filter(steps.get, steps), source_of):
        inputs: dict[int, dict[int, Any]] = {descriptor: {} for descriptor in ready if not ready[descriptor].inputs}
        for id in part:
            for descriptor, input in prepare_inputs(id, steps[id], read, decoder).items():
                if isinstance(input, Exception):
                    errors.append(input)
                else:
                    inputs[descriptor][id] = input
        for descriptor, prepared in inputs.items():
            yield from described(descriptor, prepared)

    for descriptor, entry in ready.items():
        if entry.inputs:
            ids = [id for id, descriptors in wanted.items() if descriptor in descriptors]
            yield from described(
                descriptor, _gather(ids, [{r.id: r for r in results_of(i, ids)} for i in entry.inputs])
            )
    if errors:
        raise errors[0]


def prepare_inputs(
    id: int, steps: Mapping[int, Step], source_of: Callable[[int], Source | None], decoder: Decoder
) -> dict[int, Any]:
    """For each descriptor its input, or its Result if the row gives none, or the error that makes it wait."""
    if not steps:
        return {}
    distinct = list(dict.fromkeys(steps.values()))
    try:
        outputs = decoder.prepare(source, distinct) if (source := source_of(id)) else [None] * len(distinct)
    except (ImageError, PacsUnavailable) as error:  # a PACS may withhold one instance and send the others
        outputs = [error] * len(distinct)
    return {descriptor: _input(id, outputs[distinct.index(step)]) for descriptor, step in steps.items()}


def _input(id: int, output: Any) -> Any:
    if output is None or isinstance(output, EmptyRegion):
        return Result(id)
    return Result(id, cause=str(output)) if isinstance(output, ImageError) else output


def describe_inputs(entry: Ready, inputs: Mapping[int, Any]) -> list[Result]:
    """An input that is a Result already stays as it is."""
    results = [input for input in inputs.values() if isinstance(input, Result)]
    if batch := {id: input for id, input in inputs.items() if not isinstance(input, Result)}:
        vectors = entry.extractor.describe(list(batch.values()))
        results += [_result(id, vector, entry.dimensions) for id, vector in zip(batch, vectors, strict=True)]
    return results


def _result(id: int, vector: NDArray[np.float32] | None, dimensions: int | None) -> Result:
    if vector is None:
        return Result(id)
    if dimensions and len(vector) != dimensions:
        return Result(id, cause=f"the extractor gave {len(vector)} numbers, and the descriptor has {dimensions}")
    if not np.linalg.norm(vector.astype(np.float64)) <= LONGEST_VECTOR:
        return Result(id, cause="the descriptor is not finite, or longer than 1e18")
    return Result(id, Vector(vector))


def _gather(ids: list[int], inputs: list[dict[int, Result]]) -> dict[int, Any]:
    """For each id, its inputs' vectors; or the result of the first that has none."""
    gathered: dict[int, Any] = {}
    for id in ids:
        if all(id in input for input in inputs):
            results = [input[id] for input in inputs]
            lacking = [result for result in results if result.vector is None]
            gathered[id] = lacking[0] if lacking else [result.vector.to_numpy() for result in results if result.vector]
    return gathered
