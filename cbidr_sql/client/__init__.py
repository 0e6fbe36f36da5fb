"""A typed client whose methods are the SQL calls of schema cbidr."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack

import psycopg
from psycopg import sql
from psycopg.rows import RowFactory, class_row, dict_row, scalar_row

from cbidr_sql.client import startup
from cbidr_sql.client.arguments import Query, as_vector, named
from cbidr_sql.client.results import Alternative, Diagnosis, Fused, Match, Neighbour, Opinion, Pair, Rescored, Tag
from cbidr_sql.database import named_url

__all__ = [
    "Alternative",
    "Client",
    "Diagnosis",
    "Fused",
    "Match",
    "Neighbour",
    "Opinion",
    "Pair",
    "Query",
    "Rescored",
    "Tag",
]

Row = TypeVar("Row")


class Client:
    """A collection is named as in SQL: `cases`, `lab.cases` or `"Odd name"`.

    An argument left at None takes its SQL default. Errors are psycopg's, with a hint in `diag.message_hint`.
    """

    def __init__(self, connection: psycopg.Connection[Any], url: str | None = None) -> None:
        self.connection = connection
        self.url = url  # None on a caller's connection

    @classmethod
    def open(cls, url: str | None = None, *, install: bool = False) -> Self:
        client = cls(*startup.open_database(url, install=install))
        if not named_url(url):
            client.ensure_worker()
        return client

    def close(self) -> None:
        if self.url is not None:
            self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ensure_worker(self) -> None:
        """Start a worker if none is alive. On a caller's connection this does nothing."""
        if self.url is not None:
            startup.ensure_worker(self.connection, self.url)

    def attach(
        self,
        collection: str,
        *,
        key: str | None = None,
        image: str | None = None,
        frame: str | None = None,
        region: str | None = None,
        embedding: str | None = None,
        clinical: Sequence[str] | None = None,
        label: str | None = None,
        patient: str | None = None,
        series: str | None = None,
        concepts: str | None = None,
        descriptors: Sequence[str] | None = None,
        coding: Mapping[str, Any] | None = None,
    ) -> None:
        """On an attached table, None keeps what was there, and "" (or [] for `clinical`) clears it."""
        self._call(
            "attach", scalar_row, collection=collection, key=key, image=image, frame=frame, region=region,
            embedding=embedding, clinical=None if clinical is None else list(clinical), label=label,
            patient=patient, series=series, concepts=concepts, descriptors=descriptors, coding=coding,
        )  # fmt: skip

    def detach(self, collection: str) -> None:
        self._call("detach", scalar_row, collection=collection)

    def distribute(self, collection: str, *, shards: int | None = None) -> None:
        """Move its descriptors and indexes to the nodes of a Citus cluster."""
        self._call("distribute", scalar_row, collection=collection, shards=shards)

    def add_descriptor(self, collection: str, name: str, *, renew: bool = False) -> None:
        self._call("add_descriptor", scalar_row, collection=collection, name=name, renew=renew)

    def drop_descriptor(self, collection: str, name: str) -> None:
        self._call("drop_descriptor", scalar_row, collection=collection, name=name)

    def configure(self, collection: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings in force. A None in `settings` restores that default."""
        return dict(self._call("configure", scalar_row, collection=collection, settings=settings)[0])

    def apply_preset(self, collection: str, name: str) -> None:
        self._call("apply_preset", scalar_row, collection=collection, name=name)

    def set_vocabulary(self, collection: str, vocabulary: Sequence[Mapping[str, str | None]]) -> None:
        """Each entry has "concept", and may have "name" and "semantic_type"."""
        self._call("set_vocabulary", scalar_row, collection=collection, vocabulary=vocabulary)

    def submit(self, collection: str, job: str, options: Mapping[str, Any] | None = None) -> int:
        return int(self._call("submit", scalar_row, collection=collection, job=job, options=options)[0])

    def wait(self, collection: str, job: int | None = None, *, timeout: float | None = None) -> None:
        """Wait for a job, or for the collection's backlog. Fails inside a transaction."""
        self.ensure_worker()
        self._run("call cbidr.{}({})", "wait", scalar_row, collection=collection, job=job, timeout=timeout)

    def upload(
        self,
        collection: str,
        image: bytes,
        *,
        clinical: Mapping[str, Any] | None = None,
        frame: int | None = None,
        region: str | None = None,
        timeout: float | None = None,
    ) -> int:
        """Have a query image described, and return the id for `like_upload`. Fails inside a transaction."""
        self.ensure_worker()
        cursor = self._run(
            "call cbidr.{}({}, id => null)", "upload", scalar_row,
            collection=collection, image=image, clinical=clinical, frame=frame, region=region, timeout=timeout,
        )  # fmt: skip
        return int(cursor.fetchall()[0])

    def search(
        self,
        collection: str,
        *,
        clinical: Mapping[str, Any] | None = None,
        weights: Iterable[float] | None = None,
        **query: Unpack[Query],
    ) -> list[Match]:
        """In `clinical`, None leaves that attribute out of the query."""
        rows = class_row(Match)
        return self._call("search", rows, collection=collection, clinical=clinical, weights=weights, **query)

    def knn(self, collection: str, **query: Unpack[Query]) -> list[Neighbour]:
        return self._call("knn", class_row(Neighbour), collection=collection, **query)

    def within(self, collection: str, radius: float, **query: Unpack[Query]) -> list[Neighbour]:
        """All rows within the radius, unless `k` is given."""
        return self._call("within", class_row(Neighbour), collection=collection, radius=radius, **query)

    def diverse(self, collection: str, **query: Unpack[Query]) -> list[Neighbour]:
        return self._call("diverse", class_row(Neighbour), collection=collection, **query)

    def pairs(self, collection: str, radius: float, **query: Unpack[Query]) -> list[Pair]:
        """It takes `descriptor`, `distance`, `among`, `filter` and `same_patient`."""
        return self._call("pairs", class_row(Pair), collection=collection, radius=radius, **query)

    def fuse(
        self,
        collection: str,
        criteria: Sequence[Mapping[str, Any]] | None = None,
        *,
        method: str | None = None,
        clinical: Mapping[str, Any] | None = None,
        concepts: Sequence[str] | None = None,
        **query: Unpack[Query],
    ) -> list[Fused]:
        return self._call(
            "fuse", class_row(Fused), collection=collection, criteria=criteria, method=method, clinical=clinical,
            concepts=None if concepts is None else list(concepts), **query,
        )  # fmt: skip

    def mark(
        self,
        collection: str,
        id: int,
        relevant: bool | None,
        *,
        like_id: int | None = None,
        like_upload: int | None = None,
    ) -> None:
        """Store that row `id` is relevant to the query, or is not. None removes the mark."""
        query = {"like_id": like_id, "like_upload": like_upload}
        self._call("mark", scalar_row, collection=collection, id=id, relevant=relevant, **query)

    def marked(
        self, collection: str, relevant: bool, *, like_id: int | None = None, like_upload: int | None = None
    ) -> list[int]:
        query = {"like_id": like_id, "like_upload": like_upload}
        return list(self._call("marked", scalar_row, collection=collection, relevant=relevant, **query)[0])

    def diagnose(
        self,
        collection: str,
        *,
        clinical: Mapping[str, Any] | None = None,
        weights: Iterable[float] | None = None,
        **query: Unpack[Query],
    ) -> list[Diagnosis]:
        """The likeliest label first. It takes neither `group_by` nor `exact`."""
        rows = class_row(Diagnosis)
        return self._call("diagnose", rows, collection=collection, clinical=clinical, weights=weights, **query)

    def concepts(
        self,
        collection: str,
        *,
        method: str | None = None,
        threshold: float | None = None,
        classifier: str | None = None,
        blend: float | None = None,
        **query: Unpack[Query],
    ) -> list[Tag]:
        """The tags that are given, the best first; there may be none. It takes neither `group_by` nor `exact`."""
        return self._call(
            "concepts", class_row(Tag), collection=collection, method=method, threshold=threshold,
            classifier=classifier, blend=blend, **query,
        )  # fmt: skip

    def opinion(self, collection: str, **query: Unpack[Query]) -> Opinion | None:
        """None if no labelled row is selected. It takes neither `group_by` nor `exact`."""
        return next(iter(self._call("opinion", class_row(Opinion), collection=collection, **query)), None)

    def rerank(self, collection: str, **arguments: Any) -> list[Rescored]:
        """Takes the procedure's arguments, which docs/lung-ct.md lists. Fails inside a transaction."""
        self.ensure_worker()
        (job,) = self._run("call cbidr.{}({})", "rerank", scalar_row, collection=collection, **arguments).fetchall()
        return self._call("reranked", class_row(Rescored), collection=collection, job=job)

    def train(self, collection: str, method: str, name: str | None = None, **options: Any) -> dict[str, Any]:
        """Submit the job, wait for it, and return its result. docs/learning.md has the options."""
        return self.result(collection, self.submit(collection, "train", {"method": method, "as": name, **options}))

    def tune(self, collection: str, **options: Any) -> dict[str, Any]:
        return self.result(collection, self.submit(collection, "tune", options))

    def evaluate(self, collection: str, **options: Any) -> dict[str, Any]:
        return self.result(collection, self.submit(collection, "evaluate", options))

    def result(self, collection: str, job: int) -> dict[str, Any]:
        """Wait for a job, and for the calibration that may follow it."""
        self.wait(collection, job)
        self.wait(collection)
        query = "select coalesce(summary, result) from cbidr.jobs left join cbidr.evaluations using (id) where id = %s"
        return dict(psycopg.Cursor(self.connection, row_factory=scalar_row).execute(query, [job]).fetchall()[0] or {})

    def cancel(self, collection: str, job: int) -> None:
        self._call("cancel", scalar_row, collection=collection, job=job)

    def topsis(
        self,
        matrix: Iterable[Iterable[float]],
        weights: Iterable[float] | None = None,
        *,
        benefit: Iterable[bool] | None = None,
    ) -> list[Alternative]:
        return self._call("topsis", class_row(Alternative), matrix=matrix, weights=weights, benefit=benefit)

    def distance(self, name: str, a: Iterable[float] | str, b: Iterable[float] | str) -> float:
        """Between two vectors, or two bit strings such as "0110"."""
        a, b = (value if isinstance(value, str) else as_vector(value) for value in (a, b))
        return float(self._call("distance", scalar_row, name=name, a=a, b=b)[0])

    def collections(self, collection: str | None = None) -> list[dict[str, Any]]:
        return self._view("collections", collection, "collection::text")

    def status(self, collection: str | None = None) -> list[dict[str, Any]]:
        return self._view("status", collection, "collection::text, descriptor, version")

    def jobs(self, collection: str | None = None) -> list[dict[str, Any]]:
        return self._view("jobs", collection, "id")

    def failures(self, collection: str | None = None) -> list[dict[str, Any]]:
        return self._view("failures", collection, "collection::text, id, descriptor")

    def associations(self, collection: str | None = None) -> list[dict[str, Any]]:
        return self._view("associations", collection, "collection::text, label, hit_ratio desc")

    def evaluations(self, collection: str | None = None) -> list[dict[str, Any]]:
        return self._view("evaluations", collection, "id")

    def _view(self, view: str, collection: str | None, order: str) -> list[dict[str, Any]]:
        query = sql.SQL("select * from cbidr.{} where collection = coalesce(%s::regclass, collection) order by {}")
        cursor = self.connection.cursor(row_factory=dict_row)
        return cursor.execute(query.format(sql.Identifier(view), sql.SQL(order)), [collection]).fetchall()

    def _call(self, function: str, rows: RowFactory[Row], /, **arguments: Any) -> list[Row]:
        return self._run("select * from cbidr.{}({})", function, rows, **arguments).fetchall()

    def _run(self, form: str, routine: str, rows: RowFactory[Row], /, **arguments: Any) -> psycopg.Cursor[Row]:
        listed, values = named(arguments)
        query = sql.SQL(form).format(sql.Identifier(routine), listed)
        return psycopg.Cursor(self.connection, row_factory=rows).execute(query, values)
