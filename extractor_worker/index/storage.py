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
from extractor_worker.index.sketches import LONGEST_ALLOWED, LONGEST_FITTED, Doubles, Floats, Projection, Sums

SAMPLE_VALUES = 10_000_000  # numbers in the sample that the axes are fitted on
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
        anchors = blocks.choose_anchors(coarse, self.shape.anchors)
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
        self._add(projection, anchors, ids, coarse, lambda share: report(0.4 + 0.6 * share))

    def pack(self) -> bool:
        """Put the tail into blocks. False if that takes a new build."""
        if self.state.model is None:
            return False
        projection = self._projection()
        ids = self._tail()
        if not len(ids):
            return True
        coarse = self._coarse(projection, ids)
        if (np.linalg.norm(coarse.astype(np.float64), axis=1) > LONGEST_ALLOWED).any():
            return False
        self._add(projection, self._array("anchors"), ids, coarse, lambda share: None)
        self.engine.call("note_churn", self.descriptor, len(ids))
        return True

    def evict(self, ids: list[int]) -> None:
        """Move changed rows to the tail, while their vectors are still those that the sums hold."""
        evicted = np.array(self.engine.call("evict", self.descriptor, ids), dtype=np.int64)
        if len(evicted):
            sums = Sums(self._array("centre")[0])
            for _, vectors in self._read(evicted):
                sums.add(vectors)
            self._store_sums(sums, sign=-1)
            self.engine.call("note_churn", self.descriptor, len(evicted))

    def _add(
        self, projection: Projection, anchors: Floats, ids: Ids, coarse: Floats, report: Callable[[float], None]
    ) -> None:
        groups = blocks.cluster(coarse, anchors, self.shape.block_rows)
        at_once = max(self._chunk_rows() // self.shape.block_rows, 1)
        first_blocks, sums = [], Sums(projection.centre)
        for n, start in enumerate(range(0, len(groups), at_once), 1):
            chunk = [ids[group] for group in groups[start : start + at_once]]
            vectors = self._vectors(np.concatenate(chunk))
            first_blocks.append(self._add_blocks(projection, anchors, chunk, projection.offsets(vectors)))
            sums.add(vectors)
            if n % 10 == 0:
                report(start / len(groups))
        self._store_sums(sums, sign=1)
        self.engine.call("count_profiles", self.descriptor, first_blocks[0])

    def _add_blocks(self, projection: Projection, anchors: Floats, groups: list[Ids], offsets: Doubles) -> int:
        """Returns the first one's number."""
        ids = np.concatenate(groups)
        places = np.concatenate([n * self.shape.block_rows + np.arange(len(group)) for n, group in enumerate(groups)])
        sketches = projection.sketch(offsets, self.shape.coarse, self.shape.fine)
        coarse, fine = (sketch.astype(np.float16) for sketch in sketches)
        bounds = blocks.bound(coarse, anchors, [len(group) for group in groups])
        numbers = (column.tolist() for column in (ids, places, bounds.cells, bounds.radii))
        halves = ([HalfVector(line) for line in lines] for lines in (coarse, fine, bounds.near, bounds.far))
        return int(self.engine.call("add_blocks", self.descriptor, *numbers, *halves))

    def _store_sums(self, sums: Sums, sign: int) -> None:
        """Once for a whole change: each call leaves dead rows in a table that every search scans."""
        changes = sign * sums.rows, (sign * sums.offsets).tolist(), sign * sums.squares
        self.engine.call("add_to_sums", self.descriptor, *changes, sums.shortest, sums.longest)

    def _coarse(self, projection: Projection, ids: Ids) -> Floats:
        coarse = np.empty((len(ids), self.shape.coarse), np.float32)
        start = 0
        for chunk, vectors in self._read(ids):
            with np.errstate(over="ignore"):  # too far out for this index, as pack finds
                [coarse[start : start + len(chunk)]] = projection.sketch(projection.offsets(vectors), self.shape.coarse)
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

    def _chunk_rows(self) -> int:
        return int(CHUNK_VALUES // max(self.state.dimensions, 1024))

    def _read(self, ids: Ids) -> Iterator[tuple[Ids, Floats]]:
        for start in range(0, len(ids), self._chunk_rows()):
            chunk = ids[start : start + self._chunk_rows()]
            yield chunk, self._vectors(chunk)

    def _vectors(self, ids: Ids) -> Floats:
        """In the order of `ids`."""
        query = sql.SQL("select id, vector_send(v) as v from {} where id = any((select %b)::bigint[])")
        rows = self.engine.connection.execute(query.format(self._table("vectors")), [ids.tolist()], binary=True)
        found = dict(rows.fetchall())
        # pgvector sends four bytes of header, and then big-endian numbers.
        lines = np.frombuffer(b"".join(found[id] for id in ids.tolist()), ">f4").reshape(len(ids), -1)
        return lines[:, 1:].astype(np.float32)
