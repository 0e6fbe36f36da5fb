"""Trains wssln on some patients, and scores each way of searching on the others. It takes about ten minutes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import psycopg
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from benchmarks.describe import collection
from benchmarks.lung import peers
from benchmarks.lung.peers import ClusterIndex, Numbers
from benchmarks.lung.queries import SPLITS, K, Query, Slice, figures, queries_for, slices_of
from benchmarks.setting import database, folder_options
from cbidr_sql.client import Client
from extractor_worker.evaluation.metrics import interval
from extractor_worker.extractors.lung import trained

MODEL_FILES = "wssln.json", "wssln.safetensors"
DEFAULT = "embeddings (cbidr.search)"
STRETCH = 20  # millimetres: neighbouring queries are not independent, so the bootstrap draws stretches of a series

Rankings = dict[str, list[list[int]]]


def insert(client: Client, slices: Sequence[Slice], first_id: int) -> None:
    rows = [(first_id + n, slice.file) for n, slice in enumerate(slices)]
    client.connection.cursor().executemany("insert into cases values (%s, %b)", rows)
    client.wait("cases")


def train(client: Client, slices: Sequence[Slice], options: dict[str, Any], work: Path) -> trained.Trained:
    """Leaves the model in `work`, for the benchmark of speed."""
    insert(client, slices, -len(slices))
    print(client.train("cases", "wssln", **options))
    query = "select parameters, tensors from cbidr_engine.models where parameters->>'part' = 'both'"
    parameters, tensors = client.connection.execute(query, binary=True).fetchall()[0]
    (work / MODEL_FILES[0]).write_text(json.dumps(parameters))
    (work / MODEL_FILES[1]).write_bytes(tensors)
    return trained.make(parameters, tensors)


def by_product(client: Client, query: Query) -> dict[str, list[int]]:
    descriptors = {DEFAULT: None, "contour embedding": "wssln_contour", "detail embedding": "wssln_detail"}
    descriptors["lung, untrained"] = "lung"
    found: dict[str, Sequence[Any]] = dict.fromkeys([*descriptors, "embeddings, re-ranked"], ())
    with suppress(psycopg.errors.DataException):  # no lung is found in it
        asked: dict[str, Any] = {"like_upload": client.upload("cases", query.slice.file), "among": query.among}
        found |= {way: client.search("cases", descriptor=name, **asked) for way, name in descriptors.items()}
        found["embeddings, re-ranked"] = client.rerank("cases", **asked)
    return {way: [row.id for row in rows] for way, rows in found.items()}


def ranked(queries: Sequence[Query], distances: Numbers) -> list[list[int]]:
    """A line of NaN gives no result."""
    orders = (query.among[np.argsort(line[query.among])] for query, line in zip(queries, distances, strict=True))
    return [order[np.isfinite(line[order])].tolist() for order, line in zip(orders, distances, strict=True)]


def by_pairs(model: trained.Trained, gallery: Sequence[Slice], queries: Sequence[Query]) -> Rankings:
    views = np.array([model.step(slice.picture) for slice in gallery])
    asked = [model.step(query.slice.picture) for query in queries]
    scores = np.array(
        [np.full((len(views), 2), np.nan) if view is None else model.similarities(view, views) for view in asked]
    )
    distances, seen = 1 - scores.mean(axis=2), [n for n, view in enumerate(asked) if view is not None]
    embedded = cdist(model.describe([view for view in asked if view is not None]), model.describe(list(views)))
    agreement = np.mean([spearmanr(*lines)[0] for lines in zip(embedded, distances[seen], strict=True)])
    print(f"lungs found in {len(seen)} queries; embeddings against SScore: mean rank correlation {agreement:.2f}")

    among_gallery = 1 - np.array([model.similarities(view, views).mean(axis=1) for view in views])
    centres = peers.exemplars(-among_gallery)
    index = ClusterIndex.build(centres, among_gallery[centres].argmin(axis=0), lambda row: among_gallery[row].take)
    scan = ranked(queries, distances)
    pruned: list[list[int]] = [[] for _ in queries]
    shares = []
    for n in seen:
        scored = index.nearest(distances[n].take, K + 1)  # one more, for the slice that is left out
        pruned[n] = [row for row in scored if row in queries[n].among]
        shares.append((len(scored) / len(views), len(set(pruned[n][:K]) & set(scan[n][:K])) / len(scan[n][:K])))
    print(
        "{} clusters; top 10: scores {:.1%} of the slices, finds {:.1%}".format(len(centres), *np.mean(shares, axis=0))
    )
    for radius in (0.1, 0.3, 0.5):
        found = sum(len(index.within(distances[n].take, radius)) for n in seen)
        print(f"  radius {radius}: finds {found} of {(distances <= radius).sum()}")
    parts = {f"pair scan, {name}": ranked(queries, -scores[..., n]) for n, name in enumerate(["contour", "detail"])}
    return {"pair scan": scan, "cluster index": pruned, **parts}


def by_frozen(gallery: Sequence[Slice], queries: Sequence[Query]) -> Rankings:
    rankings = {}
    pictures = [slice.picture for slice in [*gallery, *(query.slice for query in queries)]]
    for name, prepare in (("whole slice", peers.whole_slice), ("masked lungs", peers.masked_lungs)):
        images = list(map(prepare, pictures))
        stored, asked = np.split(peers.frozen_features(images), [len(gallery)])
        blank = np.array([[not image.any()] for image in images[len(gallery) :]])
        for way, distances in ("MobileNetV2", cdist(asked, stored)), ("LSH", peers.lsh_distances(stored, asked)):
            rankings[f"{way}, {name}"] = ranked(queries, np.where(blank, np.nan, distances))
    return rankings


def show(queries: Sequence[Query], rankings: Rankings) -> None:
    places = [f"{query.slice.patient} {query.slice.position // STRETCH}" for query in queries]
    spread = partial(interval, patients=np.unique(places, return_inverse=True)[1].tolist(), seed=0)
    values = {way: figures(queries, ranking) for way, ranking in rankings.items()}
    print(f"{'way':30}mAP@10  P@5    the default's lead in mAP@10, 95% interval")
    for way, own in values.items():
        lead = values[DEFAULT]["mAP@10"] - own["mAP@10"]
        low, high = spread(lead.astype(np.float32))
        means = "   ".join(f"{figure.mean():.3f}" for figure in own.values())
        print(f"{way:30}{means}  {lead.mean():+.3f} ({low:+.3f}, {high:+.3f})")


@click.command(help=__doc__)
@folder_options
@click.option("--split", type=click.Choice(list(SPLITS)), default="guide", help="Make choices on 'guide' alone.")
@click.option("--options", default="{}", help="Of the training, as JSON.")
def main(data: Path, work: Path, split: str, options: str) -> None:
    taught, gallery = (slices_of(data, patients) for patients in SPLITS[split])
    queries = queries_for(gallery)
    patients = [slice.patient for slice in gallery]
    print(f"{len(queries)} queries; gallery:", {patient: patients.count(patient) for patient in SPLITS[split][1]})
    with database(work) as (connection, url), collection(connection, url, "lung") as worker:
        client = Client(connection)
        model = train(client, taught, json.loads(options), work)
        print(f"the worker has used {sum(worker.cpu_times()[:4]):.0f} s of CPU time")
        insert(client, gallery, 0)  # only now, so that training cannot have seen them
        answers = [by_product(client, query) for query in queries]
    rankings = {way: [answer[way] for answer in answers] for way in answers[0]}
    show(queries, rankings | by_pairs(model, gallery, queries) | by_frozen(gallery, queries))


if __name__ == "__main__":
    main()
