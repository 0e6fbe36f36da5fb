"""Each feature as each interface offers it, beside a baseline. `benchmarks.interfaces` times them."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from psycopg import sql
from psycopg.rows import dict_row

from cbidr_sql.client import Client
from cbidr_sql.client.arguments import as_json
from cbidr_sql.sources import Source, open_source
from extractor_worker.extractors.networks import Network

Way = Callable[[int], Any]  # takes the number of the round, which picks the query
VIEWS = ("collections", "jobs", "failures", "associations", "evaluations")
VECTORS = "cbidr_store.vectors_1"  # STORAGE PLAIN, the quickest for a scan
PAGE = 24


@dataclass(frozen=True)
class Feature:
    """All ways but the baseline must give rows with the same values in column `agree`. `undo` is not timed."""

    name: str
    baseline: tuple[str, Way]
    sql: Way | None = None
    python: Way | None = None
    cli: Way | None = None
    viewer: Way | None = None
    agree: str | None = None
    once: bool = False
    undo: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Interfaces:
    """To table `cases`. The queries are `ids`, and the files of patients who are not in it."""

    client: Client
    url: str
    http: httpx.Client
    network: Network
    ids: list[int]
    ultrasound: list[Path]
    slices: list[Path]

    def sql(self, statement: str, *values: Any) -> list[dict[str, Any]]:
        cursor = self.client.connection.cursor(row_factory=dict_row).execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []

    def cli(self, *words: object) -> Any:
        return json.loads(run_cbidr(*words, "--format=json", f"--database={self.url}"))

    def get(self, path: str, **query: Any) -> Any:
        return self.http.get(path, params={"collection": "cases", **query}).raise_for_status().json()

    def ask(self, function: str, **question: Any) -> Any:
        path = "search" if function == "search" else f"ask/{function}"
        answer = self.http.post(path, json={"collection": "cases", **question}).raise_for_status().json()
        return [result["match"] for result in answer["results"]] if function == "search" else answer["rows"]

    def post(self, file: Path) -> int:
        posted = self.http.post("uploads", params={"collection": "cases"}, content=file.read_bytes())
        upload = int(posted.raise_for_status().json())
        while not self.get(f"uploads/{upload}/described")["done"]:
            pass
        return upload

    def upload(self, file: Path) -> int:
        return int(self.sql("call cbidr.upload('cases', %b)", file.read_bytes())[0]["id"])

    def call(self, function: str, **arguments: Any) -> list[dict[str, Any]]:
        values = {name: as_json(value) if isinstance(value, dict) else value for name, value in arguments.items()}
        listed = "".join(f", {name} => {sql.quote(value)}" for name, value in values.items())
        return self.sql(f"select * from cbidr.{function}('cases'{listed})")

    def embed(self, file: Path) -> Any:
        return self.network.describe([self.network.step(open_source(Source(file.read_bytes()), []))])[0]

    def scan(self, n: int, select: str = "id from nearest", k: int = 10) -> list[dict[str, Any]]:
        query = f"(select v from {VECTORS} where id = {self.ids[n]})"
        return self.sql(f"with nearest as (select * from {VECTORS} order by v <-> {query} limit {k}) select {select}")


def run_cbidr(*words: object) -> str:
    done = subprocess.run([sys.executable, "-m", "cbidr_sql", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def asking(i: Interfaces) -> Iterator[Feature]:
    def by_id(name: str, function: str, baseline: tuple[str, Way], faces: str = "", **arguments: Any) -> Feature:
        """`faces` names those that offer it besides SQL and Python."""
        options = [
            f"--{key}={as_json(value)}" if value else f"--no-{key}"
            for key, value in arguments.items()
            if key != "clinical"
        ] + [f"--clinical={key}={value}" for key, value in arguments.get("clinical", {}).items()]
        return Feature(
            name, baseline,
            sql=lambda n: i.call(function, like_id=i.ids[n], **arguments),
            python=lambda n: getattr(i.client, function)("cases", like_id=i.ids[n], **arguments),
            cli=(lambda n: i.cli(function, "cases", "--id", i.ids[n], *options)) if "cli" in faces else None,
            viewer=(lambda n: i.ask(function, like_id=i.ids[n], **arguments)) if "viewer" in faces else None,
            agree={"diagnose": "label", "concepts": "concept"}.get(function, "id"),
        )  # fmt: skip

    def vote(column: str) -> tuple[str, Way]:
        counting = f"{column}, count(*) from nearest join cases using (id) group by 1"
        return "Scan, and a count among 30", lambda n: i.scan(n, counting, k=30)

    scan = "Scan", i.scan
    clinical = {"sex": 1, "smoker": 2, "site": 0}
    yield by_id("`search` by id", "search", scan, "cli viewer")
    yield by_id("with three clinical values", "search", scan, "cli viewer", clinical=clinical)
    yield by_id("with a filter", "search", scan, "cli viewer", filter={"site": 5})
    yield by_id("with `exact => false`", "search", scan, "cli", exact=False)
    yield _by_file(i, "an ultrasound PNG", i.ultrasound)
    yield _by_file(i, "a CT slice in DICOM, unlike any row", i.slices)
    yield by_id("`diagnose`", "diagnose", vote("label"), "cli viewer")
    yield by_id("`concepts`", "concepts", vote("unnest(tags)"), "cli viewer")
    yield by_id("`knn`", "knn", scan)
    yield by_id("`within`", "within", scan, radius=i.client.knn("cases", like_id=i.ids[0])[-1].distance)
    yield by_id("`diverse`", "diverse", scan)
    yield by_id("`fuse`", "fuse", scan)


def _by_file(i: Interfaces, kind: str, files: list[Path]) -> Feature:
    return Feature(
        f"`search` by {kind}",
        ("Decoding and network in the process, and a scan", lambda n: i.sql(
            f"select id from {VECTORS} order by v <-> %b limit 10", i.embed(files[n]))),
        sql=lambda n: i.call("search", like_upload=i.upload(files[n])),
        python=lambda n: i.client.search("cases", like_upload=i.client.upload("cases", files[n].read_bytes())),
        cli=lambda n: i.cli("search", "cases", files[n]),
        viewer=lambda n: i.ask("search", like_upload=i.post(files[n])),
        agree="id",
    )  # fmt: skip


def looking(i: Interfaces) -> Iterator[Feature]:
    def plain(statement: str) -> tuple[str, Way]:
        return "A plain SELECT", lambda n: i.sql(statement.format(id=i.ids[n]))

    files = i.ultrasound
    columns = "id, file, label, patient, tags"
    stored = [Path(row["image"]) for row in i.sql("select image from cases where id < %s order by id", len(i.ids))]
    decode = "Decoding in the process", lambda n: open_source(Source(stored[n].read_bytes()), []).display
    yield Feature(
        "`upload`",
        ("Decoding and network in the process", lambda n: i.embed(files[n])),
        sql=lambda n: i.upload(files[n]),
        python=lambda n: i.client.upload("cases", files[n].read_bytes()),
        viewer=lambda n: i.post(files[n]),
    )
    yield Feature(
        "`status`",
        ("`count(*)`", lambda _: i.sql("select count(*) from cases")),
        sql=lambda _: i.sql("table cbidr.status"),
        python=lambda _: i.client.status(),
        cli=lambda _: i.cli("status"),
        viewer=lambda _: i.get("progress")["status"],
        agree="described",
    )
    yield Feature(
        "Five other views",
        ("`pg_tables` five times", lambda _: [i.sql("table pg_tables") for _ in VIEWS]),
        sql=lambda _: [i.sql(f"table cbidr.{view}") for view in VIEWS],
        python=lambda _: [getattr(i.client, view)() for view in VIEWS],
    )
    yield Feature(
        "A row of the descriptor view",
        plain(f"select v from {VECTORS} where id = {{id}}"),
        sql=lambda n: i.sql(f"select * from cbidr.cases_descriptors where id = {i.ids[n]}"),
    )
    yield Feature(
        "A collection's settings",
        ("`cbidr.collections`", lambda _: i.sql("table cbidr.collections")),
        viewer=lambda _: i.get("collection"),
    )
    yield Feature(
        "A page of cases",
        plain(f"select {columns} from cases where id > {{id}} order by id limit {PAGE}"),
        viewer=lambda n: i.get("cases", after=i.ids[n]),
    )
    yield Feature(
        "A case by part of its name",
        plain(f"select {columns} from cases where file ilike '%-{{id}}.%' order by id limit {PAGE}"),
        viewer=lambda n: i.get("cases", text=f"-{i.ids[n]}."),
    )
    yield Feature(
        "A column's values",
        plain("select site, count(*) from cases group by 1"),
        viewer=lambda _: i.get("values", column="site"),
    )
    yield Feature("A thumbnail", decode, viewer=lambda n: i.get("picture", id=n))
    yield Feature("A whole picture", decode, viewer=lambda n: i.get("picture", id=n, full=True))
    yield Feature(
        "Recording a reading",
        ("A plain INSERT", lambda n: i.sql("insert into bare (id, label) values (%s, 'benign')", -1 - n)),
        sql=lambda n: i.call("record_reading", id=i.ids[n], diagnosis="benign"),
        viewer=lambda n: i.http.post(
            "readings", params={"collection": "cases", "id": i.ids[n]}, json={"diagnosis": "benign"}
        ).raise_for_status(),
    )


def changing(i: Interfaces) -> Iterator[Feature]:
    """Table `bare` has the same rows, and is not attached. `ids` are even, so each has an odd row beside it."""

    def write(name: str, statement: str, *, waits: bool) -> Feature:
        def run(n: int, table: str) -> None:
            i.sql(statement.format(table=table, id=i.ids[n] + waits, new=10**9 + 2 * n + waits))
            if waits and table == "cases":
                i.sql("call cbidr.wait('cases')")

        return Feature(
            f"{name}, and `wait`" if waits else name,
            ("The same on a bare table", lambda n: run(n, "bare")),
            sql=lambda n: run(n, "cases"),
            undo=lambda: i.client.wait("cases"),
        )

    for name, statement in [
        ("Insert a row", "insert into {table} (id, image) select {new}, image from {table} where id = {id}"),
        ("Update a clinical value", "update {table} set site = coalesce(site + 1, 0) where id = {id}"),
        ("Delete a row", "delete from {table} where id = {id}"),
    ]:
        yield write(name, statement, waits=False)
        yield write(name, statement, waits=True)


def job(i: Interfaces, name: str, baseline: tuple[str, Way], words: str, **options: Any) -> Feature:
    """`words` are the command's."""
    kind, *further = words.split()

    def submitted(_: int) -> None:
        (row,) = i.call("submit", job=kind, options=options)
        i.sql("call cbidr.wait('cases', %s)", row["submit"])
        i.sql("call cbidr.wait('cases')")

    return Feature(name, baseline, sql=submitted, cli=lambda _: i.cli(kind, "cases", *further), once=True)
