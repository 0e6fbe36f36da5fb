"""Times search and knn, exact and not, beside their peers, and checks every answer against a float64 brute force."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg

from benchmarks import cases, crops, peers, tables
from benchmarks.peers import Answer, Codes, Floats, K, Way
from benchmarks.setting import MILLION, folder_options, opened, own_server
from benchmarks.tables import Table

ROUNDS = 5  # the two ways take turns, so that a slow spell of the machine falls on both
WARM_UP_SECONDS = 6
SEARCH_LISTS = [10, 20, 40, 60, 100, 150, 200, 300, 500, 1000]  # hnsw.ef_search


@dataclass(frozen=True)
class Contender:
    name: str
    way: Way
    truth: Floats  # a line for each query: distances, or negated scores
    tolerance: float | None = 1e-3  # the peers sum in float32; None for an approximate answer


class Bench:
    def __init__(self, connection: psycopg.Connection[Any], table: Table, count: int) -> None:
        self.connection, self.table = connection, table
        self.clinical = peers.Clinical(cases.clinical(table.rows, seed=1))
        codes = cases.clinical(len(table.asked_vectors), seed=2, unknown_share=0).T
        self.queries = list(zip(table.asked_vectors[:count], codes[:count], strict=True))
        self.distances = peers.exact_distances(table.vectors, table.asked_vectors[:count])
        self.costs = np.empty_like(self.distances)
        for n, image in enumerate(self.distances):
            self.costs[n] = -peers.closeness(image, self.clinical.distances(codes[n]).astype(np.float64))

    def ours(self, operator: str, exact: bool = True) -> Contender:
        searching = operator == "search"
        value, clinical = ("score", ", clinical => %(clinical)s") if searching else ("distance", "")
        call = f"cbidr.{operator}('{self.table.name}', like_vector => %(v)b{clinical}, exact => {exact})"

        def way(vector: Floats, query: Codes) -> Answer:
            parameters = {"v": vector, "clinical": json.dumps(peers.named(query))}
            return peers.answer(self.connection.execute(f"select id, {value} from {call}", parameters))

        name = f"`{operator}`" + ("" if exact else ", `exact => false`")
        return Contender(name, way, self.costs if searching else self.distances, 1e-5 if exact else None)

    def duel(self, ours: Contender, peer: Contender, most: int | None = None) -> None:
        sides, numbers = (ours, peer), np.arange(len(self.queries))[:most]
        for side in sides:  # on the same queries, so that neither side reads from disk
            end = time.monotonic() + WARM_UP_SECONDS * (3 if side is ours else 1)
            for n in numbers:
                if time.monotonic() < end:
                    side.way(*self.queries[n])
        times: dict[str, list[float]] = {side.name: [] for side in sides}
        recalls: dict[str, list[float]] = {side.name: [] for side in sides}
        for share in np.array_split(numbers, ROUNDS):
            for side in sides:
                time.sleep(0.3)  # the last way's threads spin for a while
                answers = []
                for n in share:
                    started = time.perf_counter()
                    answers.append(side.way(*self.queries[n]))
                    times[side.name].append(1000 * (time.perf_counter() - started))
                recalls[side.name] += [recall(side, n, answer) for n, answer in zip(share, answers, strict=True)]
        (our_time, slow), their_time = np.percentile(times[ours.name], [50, 90]), np.median(times[peer.name])
        our_recall, their_recall = (np.mean(recalls[side.name]) for side in sides)
        print(
            f"| {ours.name} | {our_time:.1f} | {slow:.1f} | {our_recall:.3f} | {peer.name} | {their_time:.1f} "
            f"| {their_recall:.3f} | {their_time / our_time:.2f} |",
            flush=True,
        )

    def recall_of(self, side: Contender) -> float:
        return float(np.mean([recall(side, n, side.way(*query)) for n, query in enumerate(self.queries)]))


def recall(side: Contender, n: int, answer: Answer) -> float:
    """Raises unless there are k rows and, for an exact way, they are the best k with their true values."""
    (ids, values), truth = answer, side.truth[n]
    best = np.sort(np.partition(truth, K)[:K])
    error = max(np.abs(np.abs(truth[ids]) - values).max(), np.abs(np.abs(best) - values).max())
    if len(set(ids)) != K or error > (side.tolerance or np.inf):
        raise click.ClickException(f"{side.name} gave a wrong answer: {answer}, where the best values are {best}")
    return float(np.mean(truth[ids] <= best[-1] + 1e-7))


def exact_duels(bench: Bench) -> None:
    """One peer at a time, since each holds a copy of the vectors."""
    search, knn, stored = bench.ours("search"), bench.ours("knn"), bench.table.vectors
    peer = Contender("NumPy in memory", peers.numpy_search(stored, bench.clinical), bench.costs)
    bench.duel(search, peer)
    bench.duel(bench.ours("search", exact=False), peer)
    del peer
    index = peers.flat(stored)
    bench.duel(search, Contender("Faiss and NumPy TOPSIS", peers.faiss_search(index, bench.clinical), bench.costs), 50)
    bench.duel(knn, Contender("Faiss `IndexFlatL2`", peers.faiss_knn(index), bench.distances), 50)
    del index
    bench.duel(knn, Contender("Faiss `IndexFlatL2Panorama`", peers.faiss_knn(peers.panorama(stored)), bench.distances))
    bench.duel(search, Contender("Plain SQL", peers.plain_sql_search(bench.connection, bench.table), bench.costs), 30)


def hnsw_duel(bench: Bench) -> None:
    """HNSW gets the shortest search list that reaches cbidr's recall."""
    ours = bench.ours("knn", exact=False)
    wanted = bench.recall_of(ours)
    way = peers.hnsw_knn(bench.connection, bench.table.name, bench.table.vectors.shape[1])
    for size in SEARCH_LISTS:
        bench.connection.execute(f"set hnsw.ef_search = {size}")
        peer = Contender(f"pgvector's HNSW, `ef_search` {size}", way, bench.distances, None)
        if bench.recall_of(peer) >= wanted:
            break
    bench.duel(ours, peer)
    bench.connection.execute(f"drop index {bench.table.name}_hnsw")  # it would serve the plain queries too


def collections(data: Path, work: Path, sizes: tuple[int, ...], wide_rows: int) -> Iterator[Table]:
    for rows in sizes:
        yield tables.make("cases", crops.load(data / "mammograms", work, max(rows, MILLION)), rows, data)
    if wide_rows:
        yield tables.make(
            "wide", crops.load(data / "breast-ultrasound", work, wide_rows, crops.RESNET), wide_rows, data
        )


@click.command(help=__doc__)
@folder_options
@click.option("--rows", "sizes", type=click.IntRange(2000), multiple=True, default=[MILLION], show_default=True)
@click.option("--wide-rows", default=50_000, show_default=True, help="Of 2,048 dimensions, against HNSW alone.")
@click.option("--queries", type=click.IntRange(ROUNDS, 900), default=100, show_default=True)
@click.option("--keep", is_flag=True, help="Reuse the tables of an earlier run.")
def main(data: Path, work: Path, sizes: tuple[int, ...], wide_rows: int, queries: int, keep: bool) -> None:
    with own_server(work) as server:
        url = opened(server, "benchmark", keep)
        for table in collections(data, work, sizes, wide_rows):
            tables.load(url, table, table.rows)
            print("\n{:,} rows of {:,} dimensions, in ms\n".format(*table.vectors.shape))
            print(f"| cbidr | Median | 90% | Recall | Peer | Median | Recall | Ratio |\n|{'---|' * 8}")
            with tables.connect(url) as connection:
                bench = Bench(connection, table, queries)
                hnsw_duel(bench)
                if table.name.startswith("cases"):
                    exact_duels(bench)


if __name__ == "__main__":
    main()
