"""Tagging 1,000 stored images in one statement, against 1,000 knn calls."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import psutil

from benchmarks.setting import database, folder_options
from cbidr_sql.client import Client
from cbidr_sql.importing.loading import load
from cbidr_sql.importing.options import Options
from extractor_worker.loop import Lifetime, Worker

BATCH = 100  # the ways take turns, so that they meet the same load


def timed(backend: psutil.Process, work: Callable[[], Any]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU in the server and here."""
    wall, cpu = time.perf_counter(), time.process_time() + sum(backend.cpu_times()[:2])
    work()
    return time.perf_counter() - wall, time.process_time() + sum(backend.cpu_times()[:2]) - cpu


def compare(client: Client, table: str, ways: dict[str, Callable[[list[int]], Any]]) -> None:
    connection = client.connection
    connection.execute("vacuum analyze")
    ids = [id for (id,) in connection.execute(f"select id from {table} order by id limit 1000")]
    backend = psutil.Process(connection.info.backend_pid)
    times = defaultdict(list)
    for start in range(0, len(ids), BATCH):
        for name, way in ways.items():
            times[name].append(timed(backend, partial(way, ids[start : start + BATCH])))
    for name, own in times.items():
        wall, cpu = map(sum, zip(*own, strict=True))
        print(f"  {name:40} {wall:6.2f} s, {cpu:6.2f} s of CPU", flush=True)


@click.command(help=__doc__)
@folder_options
def main(data: Path, work: Path) -> None:
    chest = data / "chest-xray"
    options = Options(
        chest / "images", table=chest / "findings.csv", patient="Patient ID",
        concepts=["Finding Labels"], no_concept=["No Finding"],
    )  # fmt: skip
    with database(work) as (connection, url):
        client = Client(connection)

        def settle() -> None:
            Worker(url, threads=2, lifetime=Lifetime(idle_seconds=0)).run()

        def statement(call: str) -> Callable[[list[int]], Any]:
            query = f"select * from unnest(%s::bigint[]) as query(id), cbidr.{call}"
            return lambda ids: connection.execute(query, [ids]).fetchall()

        client.attach("chest", **load(client, "chest", options).roles)
        settle()
        ways = {
            "knn, a call each, k = 10": lambda ids: [client.knn("chest", like_id=id) for id in ids],
            "knn, one statement, k = 30": statement("knn('chest', like_id => query.id, k => 30)"),
            "concepts, one statement, vote of 30": statement("concepts('chest', like_id => query.id)"),
        }
        client.submit("chest", "train", {"method": "multilabel", "recipe": "head"})
        settle()
        ways["concepts, one statement, blend"] = statement("concepts('chest', like_id => query.id, method => 'blend')")
        compare(client, "chest", ways)


if __name__ == "__main__":
    main()
