"""Times the four classic descriptors beside scikit-image and PyWavelets, in CPU time, from decoded pictures."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks import classic_peer
from benchmarks.setting import folder_options
from cbidr_sql.images.decoding import decode
from cbidr_sql.images.picture import Picture
from extractor_worker.extractors.classic import Features
from extractor_worker.extractors.classic.histograms import grey_of

SETS = {"chest-xray": 300, "breast-ultrasound": 40, "mammograms": 12}  # and how many images of each
STEPS = [Features(name) for name in ("histogram", "haralick", "haar", "daubechies")]
ROUNDS = 3

Describe = Callable[[Picture], list[NDArray[Any]]]


def ours(picture: Picture) -> list[NDArray[Any]]:
    return [step(picture) for step in STEPS]


def peer(picture: Picture) -> list[NDArray[Any]]:
    return classic_peer.describe(grey_of(picture.display))


def seconds(describe: Describe, pictures: Sequence[Picture]) -> float:
    started = time.process_time()
    for picture in pictures:
        describe(picture)
    return time.process_time() - started


@click.command()
@folder_options
def main(data: Path, work: Path) -> None:
    cv2.setNumThreads(1)
    print(f"{'images a CPU second':<32}{'cbidr':>8}{'peer':>8}{'ratio':>7}{'decoding':>10}")
    for name, count in SETS.items():
        files = sorted((data / name / "images").glob("*.png"))[:count]
        started = time.process_time()
        pictures = [decode(file.read_bytes()) for file in files]
        decoding = len(pictures) / (time.process_time() - started)
        for picture in pictures:
            np.testing.assert_allclose(np.hstack(ours(picture)), np.hstack(peer(picture)), rtol=1e-3, atol=1e-4)
        rounds = [[seconds(describe, pictures) for describe in (ours, peer)] for _ in range(ROUNDS)]
        rate, peer_rate = len(pictures) / np.min(rounds, axis=0)
        label = f"{name}, {pictures[0].width} x {pictures[0].height}"
        print(f"{label:<32}{rate:>8.0f}{peer_rate:>8.0f}{rate / peer_rate:>7.2f}{decoding:>10.0f}")


if __name__ == "__main__":
    main()
