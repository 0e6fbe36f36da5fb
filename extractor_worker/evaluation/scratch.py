"""A fold as a scratch collection of its training rows, and the held-out rows as its uploads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import psycopg
from pgvector import Vector
from psycopg.types.json import Jsonb

from cbidr_sql.client import Client
from extractor_worker.engine import Engine, cores
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Floats, Ids
from extractor_worker.material import Material

Answer = TypeVar("Answer")
QUERIES_AT_ONCE = 50
ROWS_AT_ONCE = 2000
COLUMNS = ("id", "label", "patient", "concepts")


def clinical_of(row: Any) -> dict[str, Any]:
    return {f"a{n}": value for n, value in enumerate(row.given, 1)}


def ids_of(rows: Sequence[Any]) -> Ids:
    return np.array([row.id for row in rows], np.int64)


@dataclass(frozen=True)
class Scratch:
    material: Material
    table: str
    kept: Sequence[Any]
    held_out: Sequence[Any]

    @cached_property
    def uploads(self) -> list[int]:
        """For each held-out row. They expire after a day, so they are made when the training is over."""
        queries = Jsonb([clinical_of(row) for row in self.held_out])
        return list(self.material.engine.call("add_scratch_queries", self.material.collection, queries))

    def add(self, name: str, vectors: Callable[[Ids], Floats], distances: Sequence[str]) -> int:
        """A descriptor for both sides. A row of NaN is absent. The first distance is its default."""
        engine, lines = self.material.engine, vectors(ids_of([*self.kept, *self.held_out]))
        id: int = engine.call("add_scratch_descriptor", self.material.collection, name, lines.shape[1], list(distances))
        given = [None if np.isnan(line[0]) else Vector(line) for line in lines]
        for keys, own, are_uploads in [
            (ids_of(self.kept).tolist(), given[: len(self.kept)], False),
            (self.uploads, given[len(self.kept) :], True),
        ]:
            for start in range(0, len(keys), ROWS_AT_ONCE):
                part = slice(start, start + ROWS_AT_ONCE)
                engine.call("fill_scratch", id, keys[part], own[part], are_uploads)
        return id

    def ask(self, question: Callable[[Client, int], Answer], report: Callable[[float], None]) -> list[Answer]:
        """The answers for the held-out rows, by their number, asked on every core."""

        def answer(numbers: Sequence[int]) -> list[Answer]:
            with Engine(self.material.engine.url) as engine:
                return [question(Client(engine.connection), n) for n in numbers]

        count = len(self.uploads)
        answers: list[Answer] = []
        with ThreadPoolExecutor(cores()) as pool:
            for start in range(0, count, QUERIES_AT_ONCE * cores()):
                report(start / count)
                numbers = np.arange(start, min(start + QUERIES_AT_ONCE * cores(), count))
                for part in pool.map(answer, (share.tolist() for share in np.array_split(numbers, cores()))):
                    answers += part
        return answers


def unless_absent(ask: Callable[..., list[Answer]], *arguments: Any, **options: Any) -> list[Answer]:
    """A query that has nothing to describe finds nothing."""
    try:
        return ask(*arguments, **options)
    except psycopg.errors.ObjectNotInPrerequisiteState as error:
        if "has nothing to" not in str(error):
            raise
        return []


@contextmanager
def scratch(parent: Material, job: Job, kept: Sequence[Any], held_out: Sequence[Any]) -> Iterator[Scratch]:
    """Its bin edges are fitted on `kept` alone."""
    engine = parent.engine
    cases = [{name: getattr(row, name) for name in COLUMNS} | clinical_of(row) for row in kept]
    collection, table = engine.call("create_scratch", parent.collection, job.id, Jsonb(cases))
    try:
        yield Scratch(Material(engine, collection), table, kept, held_out)
    finally:
        with suppress(psycopg.OperationalError):  # a sweep drops it once the job has ended
            engine.call("drop_scratch", collection)
