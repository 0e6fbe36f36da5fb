"""Counts the rows and bytes that cross between a Citus coordinator and its nodes, for each kind of query."""

from collections.abc import Callable
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg
from numpy.typing import NDArray

from benchmarks import cases, crops
from benchmarks.cluster import URL_VARIABLE, Cluster, watching
from benchmarks.setting import folder_options
from cbidr_sql.client import Client

DATABASE = "cbidr_benchmark"
FUSED = [{"descriptor": "v"}, {"descriptor": "v", "distance": "cosine"}, {"descriptor": "clinical"}]
PAIRED_ROWS = 5000

Vector = NDArray[np.float32]
Ask = Callable[[Client, Vector, dict[str, int], float], Any]  # with a query, its clinical values and its tenth distance
QUERIES: dict[str, Ask] = {
    "search": lambda c, v, values, _: c.search("cases", like_vector=v, clinical=values),
    "search, filtered": lambda c, v, values, _: c.search("cases", like_vector=v, clinical=values, filter={"sex": 1}),
    "knn": lambda c, v, *_: c.knn("cases", like_vector=v),
    "knn, cityblock": lambda c, v, *_: c.knn("cases", like_vector=v, distance="cityblock"),
    "within": lambda c, v, _, radius: c.within("cases", radius, like_vector=v),
    "diverse": lambda c, v, *_: c.diverse("cases", like_vector=v, k=3),
    "search, cityblock": lambda c, v, values, _: c.search(
        "cases", like_vector=v, clinical=values, distance="cityblock"
    ),
    "diagnose": lambda c, v, values, _: c.diagnose("cases", like_vector=v, clinical=values),
    "fuse, two distances": lambda c, v, values, _: c.fuse("cases", FUSED, like_vector=v, clinical=values),
}


def count(url: str, queries: NDArray[np.float32]) -> None:
    codes = cases.clinical(len(queries), seed=2, unknown_share=0).T.tolist()
    with watching(url) as traffic, psycopg.connect(url, autocommit=True) as connection:
        client = Client(connection)
        radii = [client.knn("cases", like_vector=vector)[-1].distance for vector in queries]

        def report(name: str, ask: Ask, times: int) -> None:
            counts = []
            for vector, line, radius in zip(queries[:times], codes, radii, strict=False):
                before = replace(traffic)
                ask(client, vector, dict(zip(cases.ATTRIBUTES, line, strict=True)), radius)
                counts.append(np.subtract(astuple(traffic), astuple(before)))
            statements, sent, rows, received = np.median(counts, axis=0)
            print(
                f"| {name} | {statements:,.0f} | {sent / 1e3:,.0f} | {rows:,.0f} | {received / 1e3:,.1f} |", flush=True
            )

        print("| Query | Statements | kB sent | Rows back | kB back |\n|---|---:|---:|---:|---:|")
        for n, (name, ask) in enumerate(QUERIES.items()):
            report(name, ask, len(queries) if n < 6 else 1)  # the last three move the same for every query
        report(f"pairs of {PAIRED_ROWS:,}", lambda c, *_: c.pairs("cases", 0.2, among=range(PAIRED_ROWS)), 1)


def print_sizes(connection: psycopg.Connection[Any], rows: int) -> None:
    query = """
        select split_part(relname, '_', 1),
               case when logicalrelid is null then pg_total_relation_size(oid) else citus_total_relation_size(oid) end
        from pg_class left join pg_dist_partition on logicalrelid = oid
        where relnamespace = 'cbidr_store'::regnamespace and relkind = 'r' order by 2 desc"""
    print("Bytes a row:", ", ".join(f"{kind} {size / rows:,.0f}" for kind, size in connection.execute(query)))


@click.command(help=__doc__)
@click.option("--url", envvar=URL_VARIABLE, required=True, help=f"A superuser's. {DATABASE} is made there and dropped.")
@click.option("--rows", "sizes", type=int, multiple=True, default=[10_000, 30_000, 100_000])
@click.option("--queries", default=15)
@click.option("--shards", default=4)
@folder_options
def main(url: str, sizes: tuple[int, ...], queries: int, shards: int, data: Path, work: Path) -> None:
    embeddings = crops.load(data / "breast-ultrasound", work, max(sizes))
    columns = cases.columns_of(cases.clinical(max(sizes), seed=1))
    cluster = Cluster(url)
    url = cluster.create(DATABASE)
    try:
        with psycopg.connect(url, autocommit=True) as connection:
            cases.create(connection, "cases", embeddings.stored.shape[1], columns)
            client = Client(connection)
            client.attach("cases", embedding="v", clinical=list(cases.ATTRIBUTES), coding=cases.CODING)
            client.distribute("cases", shards=shards)
            loaded = 0
            for rows in sorted(sizes):
                client.attach("cases", label="")  # so that the worker has no labels to learn from
                cases.copy(connection, "cases", embeddings.stored, columns, range(loaded, rows))
                cases.settle(connection, url)
                client.attach("cases", label="site")
                loaded = rows
                print(f"\n{rows:,} rows in {shards} shards on {len(cluster.nodes)} nodes")
                count(url, embeddings.queries[:queries])
                print_sizes(connection, rows)
    finally:
        cluster.drop(DATABASE)


if __name__ == "__main__":
    main()
