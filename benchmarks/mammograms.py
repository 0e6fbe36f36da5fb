"""Preparing a mammogram on one core, from 1,024² to full-field size, beside the same steps from scikit-image."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from skimage import feature, filters, transform

from benchmarks.setting import folder_options
from cbidr_sql.images.decoding import decode
from cbidr_sql.images.picture import Display, Picture
from extractor_worker.extractors.mammogram.content import FAMILIES
from extractor_worker.extractors.mammogram.preparation import prepare
from extractor_worker.extractors.mammogram.registration import Points, register, standard_contour
from extractor_worker.extractors.mammogram.steps import Content, Location

SIZES = ((1024, 1024), (2048, 2048), (3328, 4096), (4728, 5928))  # the last two are detectors' widths and heights


def located(picture: Picture, finder: str, standard: Points) -> None:
    """Every step on the sheet of `cbidr steps`."""
    Location(finder)(picture)
    register(prepare(picture).contour, standard)


def described(picture: Picture, standard: Points) -> None:
    located(picture, "convergence", standard)
    Content(tuple(FAMILIES), False)(picture)


def with_scikit_image(picture: Picture) -> None:
    """Four of the steps, at full size. Its multi-level Otsu is exhaustive, so it gets three thresholds, not nine."""
    denoised = filters.median(picture.display)
    transform.hough_line(feature.canny(denoised, 2))
    filters.threshold_multiotsu(denoised, 4)


def milliseconds(work: Callable[[Picture], Any], films: Sequence[Display]) -> list[float]:
    times = []
    for film in films:
        start = time.process_time()
        work(Picture(film))
        times.append(1000 * (time.process_time() - start))
    return times


@click.command()
@folder_options
@click.option("--films", "count", default=16, show_default=True, help="How many at each size.")
def main(data: Path, work: Path, count: int) -> None:
    cv2.setNumThreads(1)
    originals = [decode(file.read_bytes()).display for file in sorted((data / "mammograms/images").iterdir())[:count]]
    standard = standard_contour(np.stack([prepare(Picture(film)).contour for film in originals]))
    ways: dict[str, Callable[[Picture], None]] = {
        "preparation": lambda picture: located(picture, "convergence", standard),
        "with Otsu": lambda picture: located(picture, "otsu", standard),
        "with content": lambda picture: described(picture, standard),
    }
    print("CPU ms an image, median (slowest), decoding left out. Larger films are enlarged ones of mini-MIAS.")
    for width, height in SIZES:
        films = [np.asarray(cv2.resize(film, (width, height)), np.uint8) for film in originals]
        times = {name: milliseconds(way, films) for name, way in ways.items()}
        times["scikit-image"] = milliseconds(with_scikit_image, films[:1])
        figures = ", ".join(f"{name} {np.median(ms):.0f} ({max(ms):.0f})" for name, ms in times.items())
        print(
            f"{width} x {height}: {figures}; {np.median(times['preparation']) / (width * height / 1e6):.1f} a megapixel"
        )


if __name__ == "__main__":
    main()
