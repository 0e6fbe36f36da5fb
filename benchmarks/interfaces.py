"""Times each feature through SQL, Python, the command line and the viewer's API, and prints Markdown tables.

The vectors are those of `crops` for the ultrasound images, put where the worker would put them. Each row refers to one
of those images. Clinical values, patients, labels and concepts are made up.
"""

import compileall
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import click
import httpx
import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import cbidr_sql
from benchmarks import cases, crops, features
from benchmarks.cases import CODING
from benchmarks.features import VECTORS, Feature, Interfaces, Way
from benchmarks.setting import database, folder_options, put_in_place, running, serving
from benchmarks.writes import table_of_writes
from cbidr_sql.client import Client
from cbidr_sql.client.startup import WORKER_COMMAND
from cbidr_sql.sources.roots import ROOTS_VARIABLE
from extractor_worker.extractors import networks

MOST_ROWS = 100_000
MOST_ROWS_TO_LEARN = 1_000
LABELS, CONCEPTS, ROWS_A_PATIENT = 3, 40, 4
FACES = ("sql", "python", "cli", "viewer")
ROLES: dict[str, Any] = {"clinical": list(CODING), "coding": CODING, "label": "label", "patient": "patient"}
Vectors = NDArray[np.float32]


def load(client: Client, vectors: Vectors, images: list[Path]) -> None:
    columns = ", ".join(f"{name} int2" for name in cases.ATTRIBUTES)
    tags = np.random.default_rng(2).random((len(vectors), CONCEPTS)) < 0.6 / np.arange(1, CONCEPTS + 1)
    client.connection.execute(f"""
        create table cases (
            id int8 primary key, file text, image text, label text, patient int, tags text[], {columns})""")
    with client.connection.cursor().copy("copy cases from stdin") as copy:
        for id, codes in enumerate(cases.clinical(len(vectors), seed=1).T.tolist()):
            copy.write_row([
                id, f"crop-{id}.png", str(images[id % len(images)]), f"class {id % LABELS}", id // ROWS_A_PATIENT,
                [f"C{n}" for n in np.flatnonzero(tags[id])], *(None if c == cases.UNKNOWN else c for c in codes),
            ])  # fmt: skip
    client.connection.execute("create table bare (like cases including all); insert into bare table cases")
    client.attach("cases", concepts="tags", **ROLES)
    put_in_place(client.connection, "cases", vectors)


@contextmanager
def opened(client: Client, url: str, data: Path, rows: int, rounds: int) -> Iterator[Interfaces]:
    """With a worker and a viewer."""
    scans = crops.by_patient(data / "breast-ultrasound")[1], sorted((data / "lung-ct/dx-a0001").iterdir())
    ids = 2 * np.random.default_rng(0).choice(rows // 2, rounds + 1, replace=False)
    with running(*WORKER_COMMAND, f"--database={url}"), serving(url) as link:
        client.wait("cases")
        client.connection.execute("vacuum analyze")
        client.connection.execute("checkpoint")
        origin, token = link.split("#token=")
        with httpx.Client(base_url=f"{origin}api", headers={"Authorization": f"Bearer {token}"}, timeout=120) as http:
            network = networks.make({"weights": crops.MOBILENET}, None)
            yield Interfaces(client, url, http, network, ids.tolist(), *scans)


def jobs(i: Interfaces, vectors: Vectors) -> Iterator[Feature]:
    def attaching(_: int) -> None:
        i.client.attach("filled", embedding="v", **ROLES)
        i.client.wait("filled")

    # The vectors are not those of the rows' images, so none may be computed again.
    reading = "Summing the vectors", lambda _: i.sql(f"select sum(v) from {VECTORS}")
    yield features.job(i, "`check`, with no sample", reading, "check --sample=0", sample=0)
    if len(vectors) <= MOST_ROWS_TO_LEARN:
        yield from _learning(i, vectors)
    i.sql(
        f"create table filled as select id, label, patient, {', '.join(CODING)}, v from cases join {VECTORS} using (id)"
    )
    i.sql("alter table filled add primary key (id); analyze filled")
    copying = "Copying the vectors to another table", lambda _: i.sql("create table copied as select id, v from filled")
    yield Feature("`attach` with embeddings, and `wait`", copying, sql=attaching, once=True)


def _learning(i: Interfaces, vectors: Vectors) -> Iterator[Feature]:
    ids = np.arange(len(vectors))
    known = {"X": np.array(vectors), "y": ids % LABELS}
    grouped = {**known, "groups": ids // ROWS_A_PATIENT}
    neighbours, folds = KNeighborsClassifier(10), GroupKFold(6)
    grid = GridSearchCV(neighbours, {"n_neighbors": [5, 10, 20, 40], "weights": ["uniform", "distance"]}, cv=folds)
    folding = "scikit-learn: k-NN in six folds", lambda _: cross_val_predict(neighbours, cv=folds, **grouped)
    yield features.job(i, "`evaluate`", folding, "evaluate")
    regression = "scikit-learn: one logistic regression", lambda _: LogisticRegression().fit(**known)
    training = features.job(i, "`train` a probe", regression, "train probe", method="probe")
    yield replace(training, undo=lambda: i.client.drop_descriptor("cases", "probe"))
    choosing = "scikit-learn: a grid of eight k-NN", lambda _: grid.fit(**grouped)
    tuning = features.job(i, "`tune`, adding no network", choosing, "tune --no-add", add=False)
    yield replace(tuning, undo=lambda: i.client.tune("cases", undo=True))


def measure(feature: Feature, rounds: int) -> dict[str, float]:
    """Each way's median in milliseconds. The ways take turns, and round 0 only warms up."""
    ways: dict[str, Way] = {face: way for face in FACES if (way := getattr(feature, face))}
    ways["baseline"] = feature.baseline[1]
    times: dict[str, list[float]] = {name: [] for name in ways}
    for n in [1] if feature.once else range(rounds + 1):
        answers = set()
        for name, way in ways.items():
            started = time.perf_counter()
            rows = way(n)
            times[name] += [1000 * (time.perf_counter() - started)] * bool(n)
            if name != "baseline":
                feature.undo()
                if feature.agree:
                    answers.add(tuple((row if isinstance(row, dict) else vars(row))[feature.agree] for row in rows))
        if len(answers) > 1:
            raise click.ClickException(f"{feature.name}: the interfaces disagree: {answers}")
    return {name: float(np.median(taken)) for name, taken in times.items()}


def print_table(lines: Iterable[list[str]]) -> None:
    heading, *body = (f"| {' | '.join(line)} |" for line in lines)
    print("", heading, "|" + "---|" * (heading.count("|") - 1), *body, sep="\n")


def _cell(milliseconds: list[float]) -> str:
    return " / ".join(f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}" for ms in milliseconds)


@click.command(help=__doc__)
@folder_options
@click.option("--rows", "sizes", type=click.IntRange(100, MOST_ROWS), multiple=True, default=[1_000, MOST_ROWS])
@click.option("--rounds", type=click.IntRange(1, 20), default=5, show_default=True)
def main(data: Path, work: Path, sizes: tuple[int, ...], rounds: int) -> None:
    compileall.compile_dir(Path(cbidr_sql.__file__).parent, quiet=1)  # as installing it does
    os.environ[ROOTS_VARIABLE] = str(data)
    stored = crops.load(data / "breast-ultrasound", work, MOST_ROWS).stored
    found: dict[tuple[str, str], list[dict[str, float]]] = {}

    def record(feature: Feature) -> None:
        found.setdefault((feature.name, feature.baseline[0]), []).append(times := measure(feature, rounds))
        print(feature.name, {way: round(ms, 1) for way, ms in times.items()}, file=sys.stderr)

    python = "Starting Python", lambda _: subprocess.run([sys.executable, "-c", ""], check=True)
    record(Feature("`cbidr --help`", python, cli=lambda _: features.run_cbidr("--help")))
    for rows in sorted(sizes):
        with database(work) as (connection, url):
            client = Client(connection)
            load(client, stored[:rows], crops.by_patient(data / "breast-ultrasound")[0])
            with opened(client, url, data, rows, rounds) as i:
                for feature in chain(
                    features.asking(i), features.looking(i), features.changing(i), jobs(i, stored[:rows])
                ):
                    record(feature)
            if rows == max(sizes):
                writes = list(table_of_writes(connection, data, rows))

    print(f"\nMilliseconds at {' / '.join(f'{rows:,}' for rows in sorted(sizes))} rows; one figure is for the fewest.")
    print("A scan is pgvector's ten nearest rows, with no index and no clinical values.")
    lines = [
        [name, *(_cell([times[way] for times in runs if way in times]) for way in (*FACES, "baseline")), baseline]
        for (name, baseline), runs in found.items()
    ]
    print_table([["Feature", "SQL", "Python", "Command", "Viewer", "Baseline", "Which is"], *lines])
    print_table(writes)


if __name__ == "__main__":
    main()
