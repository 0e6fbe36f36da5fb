"""A fold as a scratch collection of its training rows, and the held-out rows as queries to it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import psycopg
from pgvector import Vector
from psycopg import sql
from psycopg.types.json import Jsonb

from cbidr_sql.client import Client
from extractor_worker.engine import Engine, cores
from extractor_worker.jobs import Job
from extractor_worker.learning.cases import Floats
from extractor_worker.material import Material

Answer = TypeVar("Answer")
QUERIES_AT_ONCE = 200


def clinical_of(row: Any) -> dict[str, Any]:
    return {f"a{n}": value for n, value in enumerate(row.given, 1)}


@dataclass(frozen=True)
class Scratch:
    material: Material
    table: str

    def fill(self, ids: Sequence[int], vectors: Floats) -> None:
        update = sql.SQL(
            "update {} s set v = given.v from unnest(%s::bigint[], %b) as given(id, v) where s.id = given.id"
        )
        for start in range(0, len(ids), 2000):
            part = slice(start, start + 2000)
            self.material.engine.connection.execute(
                update.format(sql.SQL(self.table)), [ids[part], list(map(Vector, vectors[part]))]
            )

    def ask(
        self, question: Callable[[Client, int], Answer], count: int, report: Callable[[float], None]
    ) -> list[Answer]:
        """The answers for queries 0 to `count` - 1, asked on every core."""

        def answer(numbers: Sequence[int]) -> list[Answer]:
            with Engine(self.material.engine.url) as engine:
                return [question(Client(engine.connection), n) for n in numbers]

        answers: list[Answer] = []
        with ThreadPoolExecutor(cores()) as pool:
            for start in range(0, count, QUERIES_AT_ONCE * cores()):
                report(start / count)
                numbers = np.arange(start, min(start + QUERIES_AT_ONCE * cores(), count))
                for part in pool.map(answer, (share.tolist() for share in np.array_split(numbers, cores()))):
                    answers += part
        return answers


@contextmanager
def scratch(parent: Material, job: Job, rows: Sequence[Any], dimensions: int | None) -> Iterator[Scratch]:
    """Its bin edges are fitted on `rows` alone."""
    engine = parent.engine
    cases = [{"id": row.id, "label": row.label, "patient": row.patient, **clinical_of(row)} for row in rows]
    collection, table = engine.call("create_scratch", parent.collection, job.id, Jsonb(cases), dimensions)
    try:
        yield Scratch(Material(engine, collection), table)
    finally:
        with suppress(psycopg.OperationalError):  # a sweep drops it once the job has ended
            engine.call("drop_scratch", collection)
