"""One descriptor's index in the database. Callers hold a transaction and the collection's upkeep lock."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pgvector import HalfVector, Vector
from psycopg import sql
from psycopg.types.json import Jsonb

from extractor_worker.engine import Engine
from extractor_worker.index import blocks
from extractor_worker.index.sketches import LONGEST_ALLOWED, LONGEST_FITTED, Floats, Projection

SAMPLE_VALUES = 10_000_000  # numbers in the sample that the axes are fitted on
ANCHOR_SAMPLE = 20_000
CHUNK_VALUES = 2_500_000  # numbers read at once
SMALLEST_SCALE = 1e-15  # float32 distances underflow below it

Ids = NDArray[np.int64]


class StoredIndex:
    def __init__(self, engine: Engine, collection: int, descriptor: int) -> None:
        self.engine = engine
        self.collection = collection
        self.descriptor = descriptor
        self.shape = engine.call("index_shape")
        query = (
            "select d.dimensions, i.rows, m.id as model, m.parameters from descriptors d "
            "left join indexes i on i.descriptor = d.id left join models m on m.id = i.model where d.id = %s"
        )
        self.state = engine.connection.execute(query, [descriptor]).fetchall()[0]

    def build(self, report: Callable[[float], None] = lambda share: None) -> None:
        """Fit the projection anew, and put every row into blocks. Searches use the old index meanwhile."""
        self.engine.call("clear_index", self.descriptor)
        ids = self._tail()
        if not len(ids):
            return
        random = np.random.default_rng(0)
        sample = random.choice(ids, min(len(ids), SAMPLE_VALUES // self.state.dimensions, 20_000), replace=False)
        projection = Projection.fit(np.vstack([vectors for _, vectors in self._read(sample)]), self.shape.fine - 1)
        coarse = self._coarse(projection, ids)
        longest = np.linalg.norm(coarse.astype(np.float64), axis=1).max()
        projection = replace(projection, scale=max(float(longest) / LONGEST_FITTED, SMALLEST_SCALE))
        coarse /= projection.scale
        anchors = blocks.choose_anchors(coarse[random.permutation(len(ids))[:ANCHOR_SAMPLE]], self.shape.anchors)
        report(0.3)

        parameters = Jsonb({"scale": projection.scale})
        model = self.engine.call("add_model", self.collection, "sketch", parameters, self.descriptor)
        for name, lines in {
            "centre": projection.centre[None],
            "axes": projection.axes,
            "anchors": anchors,
        }.items():
            self.engine.call("add_model_array", model, name, [Vector(line) for line in lines])
        self.engine.call("start_index", self.descriptor, model)
        ids = ids[blocks.block_order(coarse, self.shape.block_rows)]
        self._add(projection, anchors, ids, lambda share: report(0.4 + 0.6 * share))

    def pack(self) -> bool:
        """Put the tail into full blocks. False if that takes a new build."""
        if self.state.model is None:
            return False
        projection = self._projection()
        ids = self._tail()
        coarse = self._coarse(projection, ids)
        if (np.linalg.norm(coarse.astype(np.float64), axis=1) > LONGEST_ALLOWED).any():
            return False
        ids = ids[blocks.block_order(coarse, self.shape.block_rows)][: len(ids) - len(ids) % self.shape.block_rows]
        self._add(projection, self._array("anchors"), ids, lambda share: None)
        self.engine.call("note_churn", self.descriptor, len(ids))
        return True

    def evict(self, ids: list[int]) -> None:
        """Move changed rows to the tail, while their vectors are still those that the sums hold."""
        evicted = np.array(self.engine.call("evict", self.descriptor, ids), dtype=np.int64)
        if len(evicted):
            centre = self._array("centre")[0]
            for _, vectors in self._read(evicted):
                self._add_to_sums(vectors.astype(np.float64) - centre, sign=-1)
            self.engine.call("note_churn", self.descriptor, len(evicted))

    def _add(self, projection: Projection, anchors: Floats, ids: Ids, report: Callable[[float], None]) -> None:
        done, first_blocks = 0, []
        for chunk, vectors in self._read(ids):
            offsets = projection.offsets(vectors)
            sketches = projection.sketch(offsets, self.shape.coarse, self.shape.fine)
            coarse, fine = (sketch.astype(np.float16) for sketch in sketches)
            bounds = blocks.bound(coarse, anchors, self.shape.block_rows)
            halves = ([HalfVector(line) for line in lines] for lines in (coarse, fine, bounds.near, bounds.far))
            first_blocks.append(
                self.engine.call("add_blocks", self.descriptor, chunk.tolist(), bounds.radii.tolist(), *halves)
            )
            self._add_to_sums(offsets, sign=1)
            done += len(chunk)
            if done // 20_000 > (done - len(chunk)) // 20_000:
                report(done / len(ids))
        self.engine.call("count_profiles", self.descriptor, min(first_blocks, default=None))

    def _add_to_sums(self, offsets: NDArray[np.float64], sign: int) -> None:
        sums, squares = sign * offsets.sum(axis=0), sign * float((offsets**2).sum())
        self.engine.call("add_to_sums", self.descriptor, sign * len(offsets), sums.tolist(), squares)

    def _coarse(self, projection: Projection, ids: Ids) -> Floats:
        coarse = np.empty((len(ids), self.shape.coarse), np.float32)
        start = 0
        for chunk, vectors in self._read(ids):
            with np.errstate(over="ignore"):  # too far out for this index, as pack finds
                coarse[start : start + len(chunk)] = projection.sketch(projection.offsets(vectors), self.shape.coarse)[
                    0
                ]
            start += len(chunk)
        return coarse

    def _projection(self) -> Projection:
        return Projection(self._array("centre")[0], self._array("axes"), self.state.parameters["scale"])

    def _table(self, kind: str) -> sql.SQL:
        return sql.SQL(self.engine.call("store", kind, self.descriptor))

    def _tail(self) -> Ids:
        query = sql.SQL("select array(select id from {} order by id)").format(self._table("tail"))
        return np.array(self.engine.connection.execute(query, binary=True).fetchall()[0][0], dtype=np.int64)

    def _array(self, name: str) -> Floats:
        query = "select unnest(model_array(%s, %s)) as line"
        rows = self.engine.connection.execute(query, [self.state.model, name], binary=True)
        return np.stack([row.line.to_numpy() for row in rows]).astype(np.float32)

    def _read(self, ids: Ids) -> Iterator[tuple[Ids, Floats]]:
        """The vectors in the order of `ids`, a whole number of blocks at a time."""
        size = self.shape.block_rows * max(CHUNK_VALUES // max(self.state.dimensions, 1024) // self.shape.block_rows, 1)
        query = sql.SQL("select (select v from {} x where x.id = wanted.id) from unnest(%b::bigint[]) as wanted(id)")
        query_for_table = query.format(self._table("vectors"))
        for start in range(0, len(ids), size):
            chunk = ids[start : start + size]
            rows = self.engine.connection.execute(query_for_table, [chunk.tolist()], binary=True)
            yield chunk, np.stack([row.v.to_numpy() for row in rows]).astype(np.float32)
