"""Times the masks, and a search of 5,000 slices beside the paper's cluster index. Run the accuracy benchmark first."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from scipy.spatial.distance import cdist

from benchmarks import tables
from benchmarks.lung import peers
from benchmarks.lung.accuracy import MODEL_FILES
from benchmarks.lung.peers import ClusterIndex, Distances
from benchmarks.lung.queries import SPLITS, K, slices_of
from benchmarks.setting import database, folder_options
from cbidr_sql.client import Client
from cbidr_sql.images.decoding import decode
from extractor_worker.extractors.lung import trained
from extractor_worker.extractors.lung.masks import find_lungs
from extractor_worker.extractors.lung.views import View
from extractor_worker.learning.wssln.warps import varied

CLUSTERED = 1500
RERANKED = 30


def timed(work: Callable[[Any], Any], items: Sequence[Any] | View) -> tuple[float, list[Any]]:
    """The median in milliseconds, and the answers."""
    times, answers = [], []
    for item in items:
        started = time.perf_counter()
        answers.append(work(item))
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times)), answers


def copies(views: View, count: int) -> View:
    """Each round through the slices is warped as if it were of other patients."""
    rounds = (
        varied(trained.as_slices(views), torch.zeros(len(views), dtype=torch.long)) for _ in range(0, count, len(views))
    )
    return np.concatenate([(255 * slices).byte().numpy() for slices in rounds])[:count]


@click.command(help=__doc__)
@folder_options
@click.option("--rows", default=5000)
@click.option("--queries", default=5, help="For the cluster index, at which each takes seconds.")
def main(data: Path, work: Path, rows: int, queries: int) -> None:
    if not (work / MODEL_FILES[1]).exists():
        raise click.ClickException("it needs a trained model: run python -m benchmarks.lung.accuracy")
    model = trained.make(json.loads((work / MODEL_FILES[0]).read_text()), (work / MODEL_FILES[1]).read_bytes())
    slices = slices_of(data, [patient for side in SPLITS["score"] for patient in side])
    masking, _ = timed(find_lungs, [slice.picture for slice in slices])
    preparing, views = timed(lambda slice: model.step(decode(slice.file)), slices)
    print(f"one core, slices a second: {1000 / masking:.0f} masks; {1000 / preparing:.0f} from file to view")

    torch.manual_seed(0)
    random = np.random.default_rng(0)
    gallery, asked = copies(np.array(views), rows), random.permutation(copies(np.array(views), len(views)))
    vectors = np.concatenate([model.describe(list(part)) for part in np.array_split(gallery, -(-rows // 32))])

    def distances_from(query: View) -> Distances:
        return lambda others: 1 - model.similarities(query, gallery[others]).mean(axis=1)

    # The full matrix of scores would take hours, so the embeddings stand in for it. The radii are the networks' own.
    sample = random.permutation(rows)[:CLUSTERED]
    centres = sample[peers.exemplars(-cdist(vectors[sample], vectors[sample], "sqeuclidean"))]
    clusters = cdist(vectors, vectors[centres]).argmin(axis=1)
    index = ClusterIndex.build(centres, clusters, lambda row: distances_from(gallery[row]))

    def by_index(query: View, clusters: int | None = None) -> list[int]:
        return list(index.nearest(distances_from(query), K, clusters))

    with database(work) as (connection, url):
        tables.load(url, tables.Table("slices", vectors, {}, vectors, {}, {}), rows)

        def search(query: View, k: int = K) -> list[int]:
            return [
                match.id for match in Client(connection).search("slices", like_vector=model.describe([query])[0], k=k)
            ]

        def reranked(query: View) -> list[int]:
            found = np.array(search(query, RERANKED))
            return list(found[np.argsort(distances_from(query)(found))])

        own = {"embed and cbidr.search": timed(search, asked), "that, re-ranked in memory": timed(reranked, asked[:20])}
    paper, scored = timed(by_index, asked[:queries])
    ways = own | {
        "cluster index": (paper, scored),
        "its nearest cluster alone": timed(partial(by_index, clusters=1), asked[:20]),
    }
    print(
        f"{rows} slices, {len(centres)} clusters; the index scores {np.mean(list(map(len, scored))):.0f} pairs a query"
    )
    print(f"{'way':28}{'ms':>8}  faster  top {K}: share of the index's, mean pair score")
    for way, (milliseconds, answers) in ways.items():
        shared = np.mean([len(set(ours[:K]) & set(its[:K])) / K for ours, its in zip(answers, scored, strict=False)])
        # Near ties would give a low share and an equal score.
        best = zip(asked[:queries], answers, strict=False)
        score = 1 - np.mean([distances_from(query)(np.array(ours[:K])).mean() for query, ours in best])
        print(f"{way:28}{milliseconds:8.1f}  {paper / milliseconds:5.0f}x  {shared:.2f}  {score:.2f}")


if __name__ == "__main__":
    main()
