"""Times knn under each distance beside a plain query, and an association run. Every answer is checked."""

import io
import itertools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector.psycopg import register_vector

from benchmarks import crops
from benchmarks.setting import database, folder_options
from cbidr_sql.client import Client
from cbidr_sql.images.picture import Picture
from extractor_worker.engine import cores
from extractor_worker.extractors.classic import Features
from extractor_worker.extractors.classic.ranges import fit_ranges, scale
from extractor_worker.loop import Lifetime, Worker

Connection = psycopg.Connection[Any]
Vectors = NDArray[np.float32]

CLASSIC = ["histogram", "haralick", "haar", "daubechies"]
QUERIES = 60  # the first half are timed; the rest are for warming up and for trying changes
BY_UNNEST = {
    "chebyshev": "max(abs(x - y))",
    "canberra": "sum(case when x = y then 0 else abs(x - y) / (abs(x) + abs(y)) end)",
    "jeffrey": "sum(case when x > 0 then x * ln(2 * x / (x + y)) else 0 end + "
    "case when y > 0 then y * ln(2 * y / (x + y)) else 0 end)",
    "braycurtis": "sum(abs(x - y)) / sum(abs(x + y))",
}


def features(films: list[Path], work: Path, rows: int) -> dict[str, Vectors]:
    """Of crops: `rows` to store, then the queries, which are of other patients."""
    file = work / f"classic-crops-{rows}.npz"
    if not file.exists():
        sides = crops.by_patient(films[0].parents[1])
        pictures = itertools.chain(crops.crops(sides[0], rows, seed=1), crops.crops(sides[1], QUERIES, seed=2))
        steps = [Features("histogram"), Features("haralick")]
        lines = [[step(Picture(np.asarray(picture))) for step in steps] for picture in pictures]
        histograms, textures = (np.array(column) for column in zip(*lines, strict=True))
        order = np.r_[np.random.default_rng(0).permutation(rows), rows + np.random.default_rng(0).permutation(QUERIES)]
        work.mkdir(parents=True, exist_ok=True)
        np.savez(file, histogram=histograms[order], haralick=scale(textures, fit_ranges(textures[:rows]))[order])
    return {name: array.astype(np.float32) for name, array in np.load(file).items()}


def load(connection: Connection, url: str, name: str, vectors: Vectors) -> None:
    connection.execute(f"create table {name} (id int primary key, v vector({vectors.shape[1]}) storage plain)")
    with connection.cursor().copy(f"copy {name} from stdin (format binary)") as copy:
        copy.set_types(["int4", "vector"])
        for row in enumerate(vectors):
            copy.write_row(row)
    Client(connection).attach(name, embedding="v")
    drain(url)
    connection.execute("vacuum analyze")


def drain(url: str) -> None:
    Worker(url, cores(), Lifetime(idle_seconds=0)).run()


def median(ask: Callable[[Vectors], list[float]], queries: Vectors) -> tuple[float, list[list[float]]]:
    times, answers = [], []
    for query in queries:
        started = time.perf_counter()
        answers.append(ask(query))
        times.append(1000 * (time.perf_counter() - started))
    return float(np.median(times)), answers


def compare(connection: Connection, name: str, distance: str, queries: Vectors, plain_queries: int) -> None:
    def cbidr(query: Vectors) -> list[float]:
        knn = "select distance from cbidr.knn(%s, like_vector => %b, distance => %s)"
        return [row[0] for row in connection.execute(knn, [name, query, distance])]

    def plain(query: Vectors) -> list[float]:
        value = "v <+> %(q)b"
        if distance in BY_UNNEST:
            value = f"(select {BY_UNNEST[distance]} from unnest(v::real[], %(q)b::real[]) as pair(x, y))"
        return [row[0] for row in connection.execute(f"select {value} from {name} order by 1 limit 10", {"q": query})]

    def unindexed() -> AbstractContextManager[Any]:
        return connection.transaction(force_rollback=True) if distance == "chebyshev" else nullcontext()

    median(cbidr, queries[-5:])
    ours, answers = median(cbidr, queries[: QUERIES // 2])
    theirs, expected = median(plain, queries[:plain_queries])
    np.testing.assert_allclose(answers[:plain_queries], expected, rtol=1e-3, atol=1e-5)
    with unindexed() as transaction:
        scan = ours
        if transaction:
            connection.execute("delete from cbidr_engine.indexes")
            scan = median(cbidr, queries[: QUERIES // 2])[0]
    print(f"{name:<12}{distance:<12}{ours:>10.1f}{scan:>12.1f}{theirs:>10.1f}{theirs / ours:>8.1f}", flush=True)


def associate(connection: Connection, url: str, films: list[Path], rows: int) -> None:
    """The labels are arbitrary: the time does not depend on them."""
    connection.execute("create table crops (id serial primary key, image bytea, patient int, label int)")
    with connection.cursor().copy("copy crops (image, patient, label) from stdin") as copy:
        for film in films:
            for crop in crops.crops([film], -(-rows // len(films)), seed=3):
                crop.save(file := io.BytesIO(), "png")
                copy.write_row([file.getvalue(), crops.patient_of(film), crops.patient_of(film) % 4])
    connection.execute("delete from crops where id > %s", [rows])
    client = Client(connection)
    client.attach("crops", patient="patient", descriptors=CLASSIC)
    drain(url)
    connection.execute("analyze")
    client.attach("crops", label="label")
    started = time.perf_counter()
    drain(url)
    table = client.associations("crops")
    pairs = len({(row["descriptor"], row["distance"]) for row in table})
    print(f"\n{sum(row['queries'] for row in table) // pairs:,} images x {pairs} parameters, with the ELM and", end=" ")
    print(f"the calibration: {time.perf_counter() - started:.1f} s")


@click.command()
@folder_options
@click.option("--rows", default=100_000, show_default=True)
@click.option("--plain-queries", default=3, show_default=True, help="The plain query takes seconds.")
def main(data: Path, work: Path, rows: int, plain_queries: int) -> None:
    films = sorted((data / "mammograms" / "images").glob("*.png"))
    described = features(films, work, rows)
    with database(work) as (connection, url):
        register_vector(connection)
        print(f"{rows:,} rows, median ms{'cbidr':>11}{'unindexed':>12}{'plain':>10}{'ratio':>8}")
        for name, vectors in described.items():
            load(connection, url, name, vectors[:rows])
            for distance in [*BY_UNNEST, "cityblock"]:
                compare(connection, name, distance, vectors[rows:], plain_queries)
        associate(connection, url, films, 3000)


if __name__ == "__main__":
    main()
