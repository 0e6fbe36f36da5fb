"""Time and peak memory of import's loading step, which is all of it but describing the images."""

import csv
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from PIL import Image

from benchmarks.setting import database, folder_options
from cbidr_sql.client import Client
from cbidr_sql.importing.loading import load
from cbidr_sql.importing.options import Options

_SIDE = 32  # noise of this size makes a PNG of 1 kB


def make_cases(folder: Path, files: int) -> Options:
    random = np.random.default_rng(0)
    images, table = folder / "images", folder / "cases.csv"
    images.mkdir()
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["File", "Patient", "Age", "Smoker", "Size", "Seen", "Signs", "Diagnosis"])
        for n in range(files):
            Image.fromarray(random.integers(0, 256, (_SIDE, _SIDE), np.uint8)).save(images / f"{n}.png")
            writer.writerow([
                f"{n}.png", f"P{n // 3}", 20 + n % 70, ("yes", "no", "NA")[n % 3], n % 997 / 10,
                f"2024-{1 + n % 12:02}-{1 + n % 28:02}", ("itch|pain", "pain", "no", "")[n % 4], f"class {n % 5}",
            ])  # fmt: skip
    return Options(images, table=table, label="Diagnosis", patient="Patient", clinical=["Age", "Smoker", "Signs"])


def measure(url: str, name: str, options: Options) -> str:
    with Client.open(url) as client:
        start = time.perf_counter()
        rows = load(client, name, options).report.rows
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return f"{dict(rows)}: {seconds:.1f} s, peak {peak} MiB"


@click.command(help=__doc__)
@click.option("--files", "sizes", type=int, multiple=True, default=[10_000, 100_000])
@folder_options
def main(sizes: tuple[int, ...], data: Path, work: Path) -> None:
    # A process for each run, since a process has only one peak. A spawned one would inherit ours.
    fresh = ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1)
    with database(work) as (_, url), fresh:
        for files in sizes:
            with TemporaryDirectory(dir=work) as folder:
                options = make_cases(Path(folder), files)
                for _first_and_again in range(2):
                    print(fresh.submit(measure, url, f"cases_{files}", options).result(), flush=True)


if __name__ == "__main__":
    main()
