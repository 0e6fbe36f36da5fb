"""Times a linked collection against a real Orthanc: a first sync, a new instance, and a sync with nothing new."""

import io
import socket
import socketserver
import statistics
import subprocess
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from datetime import date
from pathlib import Path
from random import Random
from typing import Any

import click
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import Jsonb

from benchmarks.setting import database, folder_options
from cbidr_sql.client import Client
from cbidr_sql.client.startup import WORKER_COMMAND
from cbidr_sql.pacs import instances, references
from cbidr_sql.pacs.archive import Archive
from extractor_worker.engine import Engine, cores
from extractor_worker.pacs.ahead import REQUESTS_AT_ONCE
from extractor_worker.pacs.syncing import take_turn
from tests.support import orthanc as real

LISTINGS = ("index", "dicomweb")
IN_A_STUDY = 50
FIRST_NUMBER = 1_000_000
DELAY_SECONDS = 0.1


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


@contextmanager
def delayed(url: str, delay: float) -> Iterator[str]:
    """The address of a relay that holds each request back, as a distant or busy PACS would."""

    def relay(source: socket.socket, target: socket.socket, pause: float) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(pause)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as orthanc:
                threading.Thread(target=relay, args=(self.request, orthanc, delay), daemon=True).start()
                relay(orthanc, self.request, 0)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class Bench:
    def __init__(self, db: psycopg.Connection[Any], url: str, orthanc: real.Orthanc) -> None:
        self.db, self.url, self.orthanc, self.client = db, url, orthanc, Client(db)

    def register(self, address: str) -> None:
        """Once for each way of listing, under that name."""
        self.archive = Archive("index", address + "/dicom-web", "dicomweb", real.USER, real.PASSWORD)
        query = """
            select cbidr.register_pacs(%s, %s, username => %s, password => %s, index => %s, reconcile_every => '1 hour')
        """
        for listing in LISTINGS:
            index = Jsonb(conninfo_to_dict(self.orthanc.index_url)) if listing == "index" else None
            self.db.execute(query, [listing, self.archive.url, real.USER, real.PASSWORD, index])

    @contextmanager
    def worker(self) -> Iterator[None]:
        with subprocess.Popen([*WORKER_COMMAND, f"--database={self.url}"], stderr=subprocess.DEVNULL) as worker:
            try:
                yield
            finally:
                worker.terminate()

    def link(self, listing: str, descriptors: Sequence[str] = ("mobilenetv2",), condition: str | None = None) -> str:
        query = "select cbidr.link_pacs(%s, %s, %s, descriptors => %s)"
        self.db.execute(query, [f"by_{listing}", listing, condition, list(descriptors)])
        return f"by_{listing}"

    def drop(self, table: str) -> None:
        self.client.detach(table)
        self.db.execute(f"drop table {table}")

    def described(self, table: str, count: int) -> None:
        self.client.wait(table)
        if (status := self.client.status(table)[0])["described"] != count:
            raise click.ClickException(f"not all of {count} images were described: {status}")

    def describing(self, files: list[bytes]) -> float:
        """From a table that holds the files. Storing them there is not counted."""
        self.db.execute("create table copies (id serial primary key, image bytea)")
        self.db.cursor().executemany("insert into copies (image) values (%b)", [[file] for file in files])
        self.client.attach("copies")
        spent = seconds(self.described, "copies", len(files))
        self.drop("copies")
        return spent

    def fetching(self) -> float:
        """With as many requests at once as the worker makes."""
        listed = [
            references.parse(text).identifiers for (text,) in self.db.execute("select image from cbidr_pacs.index")
        ]
        instances.fetch(self.archive, listed[0])  # loads the certificates
        with ThreadPoolExecutor(REQUESTS_AT_ONCE * cores()) as pool:
            return seconds(lambda: list(pool.map(lambda path: len(instances.fetch(self.archive, path)), listed)))

    def first_sync(self, files: list[bytes]) -> None:
        """Orthanc shares the processors with the worker, so the overlap shows only when fetching is waiting."""
        self.describing(files[:40])  # loads the network and the decoders
        describing = self.describing(files)
        print(f"{len(files)} CT slices: describing alone {describing:.2f} s")
        for delay in (0, DELAY_SECONDS):
            with delayed(self.orthanc.url, delay) if delay else nullcontext(self.orthanc.url) as address:
                self.register(address)
                fetching = self.fetching()
                print(f"  with each request {delay * 1000:.0f} ms late: fetching alone {fetching:.2f} s")
                for listing in LISTINGS:
                    spent = seconds(self.described, table := self.link(listing), len(files))
                    ratio = spent / max(fetching, describing)
                    print(f"    first sync by {listing}: {spent:.2f} s, {ratio:.2f} times the slower")
                    self.drop(table)
                    self.db.execute("select cbidr.drop_pacs(%s)", [listing])  # and with it what was listed

    def new_instances(self, pictures: list[Path], arrivals: int) -> None:
        """Into collections that hold a tenth of the slices."""
        random = Random(0)
        tables = [self.link(listing, condition="modality = 'CR' or seq % 10 = 0") for listing in LISTINGS]
        for table in tables:
            self.client.wait(table)
        delays: dict[str, list[float]] = {table: [] for table in tables}
        for number in range(arrivals):
            time.sleep(random.uniform(0, 2))  # anywhere between two polls
            self.orthanc.store(real.instance(pictures[number], 0, number, StudyDate=f"{date.today():%Y%m%d}"))
            stored = time.perf_counter()
            while waiting := [table for table in tables if len(delays[table]) == number]:
                time.sleep(0.02)
                for table in waiting:
                    if self.is_searchable(table, real.uid(0, number)):
                        delays[table].append(time.perf_counter() - stored)
                if time.perf_counter() - stored > 60:
                    raise click.ClickException(f"{waiting} did not take a new instance")
        for table, times in delays.items():
            print(f"new instance searchable {table}: median {statistics.median(times):.1f} s, worst {max(times):.1f} s")
            self.drop(table)

    def is_searchable(self, table: str, uid: str) -> bool:
        try:
            return bool(self.db.execute("select cbidr.similar_instances(%s, %s)", [table, uid]).fetchall())
        except (psycopg.errors.NoDataFound, psycopg.errors.ObjectNotInPrerequisiteState):
            return False

    def nothing_new(self, size: int) -> None:
        """The worker's own turns, run here. The tables have no descriptor, which a sync never reads."""
        for listing in LISTINGS:
            with Engine(self.url) as engine:
                table = self.link(listing, descriptors=[])
                full = seconds(self.sync, engine, table, False)
                if self.db.execute(f"select count(*) from {table}").fetchall() != [(size,)]:
                    raise click.ClickException(f"{table} does not have {size} rows")
                self.db.execute(f"analyze {table}")
                quick = statistics.median(seconds(self.sync, engine, table, True) for _ in range(15))
            print(f"nothing new in {size:6,}, by {listing}: sync {quick * 1000:.0f} ms (linking took {full:.1f} s)")

    def sync(self, engine: Engine, table: str, quick: bool) -> None:
        collection = self.db.execute("select (cbidr_engine.collection_of(%s)).id", [table]).fetchall()[0][0]
        self.db.execute("select cbidr.sync_pacs(%s, %s)", [table, quick])
        while engine.call("needs_sync", collection):
            take_turn(engine, collection)


@click.command()
@folder_options
@click.option(
    "--size", "sizes", type=int, multiple=True, default=(1_000, 10_000), help="Instances, for a sync with nothing new."
)
@click.option("--arrivals", default=5, help="New instances to time.")
def main(data: Path, work: Path, sizes: tuple[int, ...], arrivals: int) -> None:
    if not real.INSTALLED:
        raise click.ClickException("install Debian's orthanc, orthanc-postgresql and orthanc-dicomweb")
    slices = [
        file.read_bytes() for file in sorted(data.glob("lung-ct/*/*.dcm")) if file.name != "1-084.dcm"
    ]  # cut short
    pictures = sorted((data / "chest-xray/images").iterdir())
    with (
        database(work) as (db, url),
        tempfile.TemporaryDirectory() as folder,
        real.running(Path(folder), url, "orthanc") as orthanc,
    ):
        bench = Bench(db, url, orthanc)
        for file in slices:
            orthanc.store(file)
        with bench.worker():
            bench.first_sync(slices)
            bench.register(orthanc.url)
            bench.new_instances(pictures, arrivals)
        orthanc.empty()

        template = real.instance(pictures[0], FIRST_NUMBER, FIRST_NUMBER, PatientID="many")

        def copy(n: int) -> bytes:
            """Only the UIDs differ, and they keep their length."""
            study, number = FIRST_NUMBER + n // IN_A_STUDY, FIRST_NUMBER + n
            file = template.replace(real.uid(FIRST_NUMBER, FIRST_NUMBER).encode(), real.uid(study, number).encode())
            return file.replace(real.uid(FIRST_NUMBER).encode(), real.uid(study).encode())

        def store(numbers: range) -> None:
            """As one ZIP file, which takes half the time."""
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as files:
                for n in numbers:
                    files.writestr(f"{n}.dcm", copy(n))
            orthanc.ask("POST", "/instances", content=packed.getvalue())

        for stored, size in zip((0, *sizes), sizes, strict=False):
            for first in range(stored, size, 500):
                store(range(first, min(first + 500, size)))
            with psycopg.connect(orthanc.index_url, autocommit=True) as index:
                index.execute("analyze")  # as autovacuum would within a minute
            bench.nothing_new(size)


if __name__ == "__main__":
    main()
