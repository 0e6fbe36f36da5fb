"""Times exact search and knn beside their peers, through psycopg, and checks every answer."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg

from benchmarks import cases, crops, peers
from benchmarks.peers import Answer, Codes, Floats, K
from benchmarks.setting import database, folder_options

Way = Callable[[Floats, Codes], Answer]
ROUNDS = 10  # the ways take turns, so that a slow spell of the machine falls on all
WARM_UP = slice(300, 400)  # these queries are never timed


def cbidr_search(connection: psycopg.Connection[Any], table: str, vector: Floats, query: Codes) -> Answer:
    rows = connection.execute(
        "select * from cbidr.search(%s, like_vector => %b, clinical => %s)",
        [table, vector, json.dumps(dict(zip(cases.ATTRIBUTES, query.tolist(), strict=True)))],
    ).fetchall()
    return [row[1] for row in rows], [row[2] for row in rows]


def cbidr_knn(connection: psycopg.Connection[Any], table: str, vector: Floats, _: Codes) -> Answer:
    rows = connection.execute("select * from cbidr.knn(%s, like_vector => %b)", [table, vector]).fetchall()
    return [row[1] for row in rows], [row[2] for row in rows]


def check(name: str, answer: Answer, truth: Floats, best: Floats) -> None:
    """Each value is its row's true one, and together they are the best k."""
    ids, values = answer
    tolerance = 1e-5 if name.startswith("cbidr") else 1e-3  # the peers sum in float32
    right = len(set(ids)) == K and max(np.abs(truth[ids] - values).max(), np.abs(best - values).max()) <= tolerance
    if not right:
        raise click.ClickException(f"{name} gave a wrong answer: {answer}, where the best values are {best}")


def compare(
    connection: psycopg.Connection[Any], table: str, memory: peers.InMemory, queries: Floats, count: int
) -> None:
    searches: dict[str, Way] = {
        "cbidr.search": partial(cbidr_search, connection, table),
        "NumPy in memory": memory.numpy_search,
        "Faiss + NumPy TOPSIS": memory.faiss_search,
        "plain SQL": partial(peers.plain_sql_search, connection, table),
    }
    neighbours: dict[str, Way] = {
        "cbidr.knn": partial(cbidr_knn, connection, table),
        "Faiss IndexFlatL2": memory.faiss_knn,
    }
    codes = cases.clinical(len(queries), seed=2, unknown_share=0).T
    ways = searches | neighbours
    for name, way in ways.items():
        for vector, query in list(zip(queries[WARM_UP], codes[WARM_UP], strict=True))[: 100 if "cbidr" in name else 5]:
            way(vector, query)

    times: dict[str, list[float]] = {name: [] for name in ways}
    for share in np.array_split(np.arange(count), ROUNDS):
        answers = {}
        for name, way in ways.items():
            time.sleep(0.3)  # the last way's threads spin for a while
            for n in share:
                started = time.perf_counter()
                answers[name, n] = way(queries[n], codes[n])
                times[name].append(1000 * (time.perf_counter() - started))
        for n, distances in zip(share, memory.exact_distances(queries[share]), strict=True):
            scores = peers.closeness(distances, memory.clinical(codes[n]).astype(np.float64))
            for name in searches:
                check(name, answers[name, n], scores, np.sort(scores)[::-1][:K])
            for name in neighbours:
                check(name, answers[name, n], distances, np.sort(distances)[:K])

    print(f"\n{len(memory.vectors):,} rows, {count} queries, every answer checked")
    print(f"{'':22} {'median ms':>10} {'90% ms':>10} {'/ cbidr':>8}")
    for group in (searches, neighbours):
        ours = np.median(times[next(iter(group))])
        for name in group:
            median, slow = np.percentile(times[name], [50, 90])
            print(f"{name:22} {median:10.2f} {slow:10.2f} {median / ours:8.2f}")


@click.command()
@folder_options
@click.option("--rows", "sizes", type=int, multiple=True, default=[256, 10_000, 250_000], show_default=True)
@click.option("--queries", type=click.IntRange(ROUNDS, WARM_UP.start), default=100, show_default=True)
def main(data: Path, work: Path, sizes: tuple[int, ...], queries: int) -> None:
    embeddings = crops.load(data / "mammograms", work, max(*sizes, 1_000_000))
    with database(work) as (connection, url):
        for rows in sizes:
            vectors, codes = embeddings.stored[:rows], cases.clinical(rows, seed=1)
            cases.load(connection, url, f"cases_{rows}", vectors, codes)
            compare(connection, f"cases_{rows}", peers.InMemory(vectors, codes), embeddings.queries, queries)


if __name__ == "__main__":
    main()
