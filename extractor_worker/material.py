"""A collection as the learning jobs see it: its cases, their vectors and their pictures."""

import json
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from cbidr_sql.errors import Unavailable
from cbidr_sql.sources.decoder import Decoder, Step
from extractor_worker import extractors
from extractor_worker.decoders import Decoders
from extractor_worker.describing import Ready, Result, describe, prepare_inputs, source_reader
from extractor_worker.engine import Engine
from extractor_worker.extractors import Extractor
from extractor_worker.jobs import JobFailed
from extractor_worker.learning.cases import UNKNOWN, Attribute, Cases, Floats, Ids
from extractor_worker.reporting import Report

MAX_TRAINING_ROWS = 8_000  # beyond it, a sample of whole patients is learned from
BATCH = 32

AnyCases = TypeVar("AnyCases", bound=Cases)


class Material:
    def __init__(self, engine: Engine, collection: int) -> None:
        self.engine = engine
        self.collection = collection
        engine.call("lock_upkeep", collection)  # lets an attach that is under way end; a later one is refused
        self.facts: dict[str, Any] = self._one("select to_jsonb(collection_for_worker(%s))")
        self._vectors: dict[str, dict[int, Floats | None]] = {}
        self._versions: dict[str, int] = {}
        self._fitted: dict[str, Extractor] = {}

    @property
    def descriptors(self) -> dict[str, Any]:
        """The active ones, by name, in their order."""
        query = "select * from descriptors where collection = %s and state = 'active' order by place"
        return {row.name: row for row in self.engine.connection.execute(query, [self.collection])}

    @property
    def untrained(self) -> dict[str, Any]:
        """Those that no training made, less the earlier versions that are kept as a trained one's input."""
        return {row.name: row for row in self.engine.rows("untrained_descriptors", self.collection)}

    @property
    def default(self) -> str:
        """The descriptor that searches use when nothing is tuned."""
        return str(self.facts["untuned"]["descriptor"])

    @property
    def configured(self) -> dict[str, Any]:
        return dict(self._one("select configured from collections where id = %s"))

    @property
    def tuned(self) -> dict[str, Any]:
        return dict(self._one("select tuned from collections where id = %s"))

    def distance_of(self, name: str) -> str:
        """What a search by this descriptor compares with. A configured distance belongs to the default one."""
        configured, known = self.facts["untuned"]["distance"], self.descriptors.get(name)
        if name == self.default and configured != "euclidean":
            return str(configured)
        return str(known.distances[0]) if known else "euclidean"

    def trained_on(self, name: str) -> Ids:
        table = self.engine.call("store", "trained", self.descriptors[name].id)
        query = sql.SQL("select array(select id from {})").format(sql.SQL(table))
        return np.array(self.engine.connection.execute(query).fetchall()[0][0], np.int64)

    def settle(self, report: Report) -> None:
        """Wait until the other lanes have described every row."""
        query = """
            select count(*) filter (where kind = 'describe'),
                   count(*) > 0 or needs_upkeep(%(id)s) or needs_fit(%(id)s), min(message)
            from jobs where collection = %(id)s and kind in ('describe', 'fit', 'upkeep') and finished is null"""
        most, pause = 1, 0.02
        while True:
            left, busy, held_up = self.engine.connection.execute(query, {"id": self.collection}).fetchall()[0]
            if not busy:
                return
            self.engine.call("collection_for_worker", self.collection)  # raises if it can never settle
            most = max(most, left)
            report(1 - left / most if left else 0, f"waiting: {held_up}" if held_up else "describing")
            time.sleep(pause := min(pause * 1.3, 1))

    def rows(
        self,
        seed: int,
        at_most: int = MAX_TRAINING_ROWS,
        *,
        labelled: bool = True,
        tagged: bool = False,
        among: list[int] | None = None,
    ) -> list[Any]:
        return self.engine.rows("cases_of", self.collection, at_most, seed, labelled, tagged, among)

    def cases(self, rows: Sequence[Any]) -> Cases:
        """Attributes carry the user's weights, not tuned ones."""
        codings = self._one("select fitted(c, c.attributes) from collection_for_worker(%s) c")
        attributes = []
        for n, coding in enumerate(codings):
            texts, codes = _number(None if row.coded[n] is None else json.dumps(row.coded[n]) for row in rows)
            attributes.append(
                Attribute(coding | {"factor": coding.get("weight", 1)}, list(map(json.loads, texts)), codes)
            )
        classes, labels = _number(row.label for row in rows)
        _, patients = _number(f"row {row.id}" if row.patient is None else f"patient {row.patient}" for row in rows)
        return Cases(np.array([row.id for row in rows], np.int64), labels, classes, patients, attributes)

    def vectors(self, name: str, ids: Ids, report: Report = lambda *_: None) -> Floats:
        """NaN for a row that has none. An untrained descriptor that the collection lacks is computed, not stored."""
        known = self._vectors.setdefault(name, {})
        if missing := [id for id in ids.tolist() if id not in known]:
            known |= dict.fromkeys(missing)
            if version := self.version_read(name):
                for start in range(0, len(missing), 2000):
                    query = "select id, v from results_of(%s, %s) where v is not null"
                    rows = self.engine.connection.execute(query, [version, missing[start : start + 2000]], binary=True)
                    known |= {id: vector.to_numpy() for id, vector in rows}
            else:
                extractor = self._extractor(name, missing)
                known |= self.compute(extractor, missing, lambda share, _: report(share, f"computing {name}"))
        return stacked(known, ids)

    def version_read(self, name: str) -> int | None:
        """The stored descriptor's id. If a refit has taken over since it was first read, the job must start again."""
        stored = self.descriptors.get(name)
        if stored and stored.recipe is None and self._versions.setdefault(name, stored.id) != stored.id:
            raise Unavailable(f'descriptor "{name}" has got a new version meanwhile')
        return int(stored.id) if stored else None

    def _extractor(self, name: str, ids: list[int]) -> Extractor:
        """One that needs a fit gets it once, on a sample of the first ids that are asked for."""
        query = "select module, options, sample from extractors where name = %s"
        module, options, sample = self.engine.connection.execute(query, [name]).fetchall()[0]
        if sample is None:
            return extractors.load(module, options)
        if name not in self._fitted:
            steps = {0: extractors.module(module).step(options)}
            source_of, inputs = source_reader(self.engine, self.collection), []
            with Decoders() as decoders:
                for input in decoders.map(
                    lambda id, decoder: prepare_inputs(id, steps, source_of, decoder)[0],
                    np.random.default_rng(0).permutation(ids).tolist(),
                ):
                    if isinstance(input, Exception):
                        raise input
                    if not isinstance(input, Result):
                        inputs.append(input)
                    if len(inputs) == sample:
                        break
            if not inputs:
                raise JobFailed(f'no image has anything for descriptor "{name}" to be fitted on')
            self._fitted[name] = extractors.fit(module, options, inputs)[1]
        return self._fitted[name]

    def described(self, cases: AnyCases, names: Iterable[str], report: Report = lambda *_: None) -> AnyCases:
        """Those that have all these descriptors. Raises JobFailed if they are too few to learn from."""
        for name in names:
            cases = cases.take(~np.isnan(self.vectors(name, cases.ids, report)[:, 0]))
        if shortage := cases.shortage():
            raise JobFailed(shortage)
        return cases

    def compute(self, extractor: Extractor, ids: list[int], report: Report) -> dict[int, Floats]:
        source_of, found = source_reader(self.engine, self.collection), {}

        def batch(part: list[int], decoder: Decoder) -> None:
            for _, results in describe({id: [0] for id in part}, {0: Ready(extractor)}, source_of, decoder):
                found.update({result.id: result.vector.to_numpy() for result in results if result.vector})

        _on_every_core(ids, batch, lambda share: report(share, "describing"))
        return found

    def pictures(self, ids: Ids, step: Step, shape: tuple[int, ...], report: Report) -> NDArray[np.uint8]:
        """One that cannot be read is black."""
        source_of, pictures = source_reader(self.engine, self.collection), scratch_array(np.uint8, (len(ids), *shape))

        def batch(part: list[int], decoder: Decoder) -> None:
            for n in part:
                picture = prepare_inputs(int(ids[n]), {0: step}, source_of, decoder)[0]
                if isinstance(picture, Exception):
                    raise picture
                if not isinstance(picture, Result):  # else it has changed since it was described
                    pictures[n] = picture

        _on_every_core(list(range(len(ids))), batch, lambda share: report(share, "reading the images"))
        return pictures

    def _one(self, query: str) -> Any:
        return self.engine.connection.execute(query, [self.collection]).fetchall()[0][0]


def scratch_array(dtype: type[np.generic], shape: tuple[int, ...]) -> NDArray[Any]:
    """Zeros in a nameless scratch file, so memory does not limit their number."""
    with tempfile.TemporaryFile() as file:
        for _ in range(shape[0]):  # written out, so that a full disk is an error here and not a crash later
            file.write(np.zeros(shape[1:], dtype).tobytes())
        file.flush()
        return np.memmap(file, dtype, "r+", shape=shape)


def stacked(vectors: dict[int, Any], ids: Ids) -> Floats:
    blank = np.full(next((len(vector) for vector in vectors.values() if vector is not None), 1), np.nan, np.float32)
    lines = [blank if vectors.get(id) is None else vectors[id] for id in ids.tolist()]
    return np.array(lines, np.float32).reshape(len(ids), len(blank))


def _number(texts: Iterable[str | None]) -> tuple[list[str], NDArray[np.intp]]:
    listed = list(texts)
    distinct = sorted({text for text in listed if text is not None})
    numbers = {text: n for n, text in enumerate(distinct)}
    return distinct, np.array([UNKNOWN if text is None else numbers[text] for text in listed], np.intp)


def _on_every_core(
    items: list[int], work: Callable[[list[int], Decoder], None], report: Callable[[float], None]
) -> None:
    starts = range(0, len(items), BATCH)
    with Decoders() as decoders:
        batches = decoders.map(work, (items[start : start + BATCH] for start in starts))
        for start, _ in zip(starts, batches, strict=True):
            report(start / len(items))
