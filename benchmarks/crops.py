"""Real embeddings for the search benchmarks: a network's, of crops of mammograms or of ultrasound images."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from extractor_worker.extractors import networks

MOBILENET = "mobilenetv2_100.ra_in1k"
RESNET = "resnet50.a1_in1k"
SIDE = 96
HELD_OUT_EVERY = 8
MIN_MEAN_GREY = 30  # darker crops show no tissue


@dataclass(frozen=True)
class Embeddings:
    stored: NDArray[np.float32]
    queries: NDArray[np.float32]


def patient_of(path: Path) -> int:
    """mini-MIAS has two films of each patient, and BrEaST one image."""
    return (int(path.stem[3:]) + 1) // 2 if path.stem.startswith("mdb") else int(path.stem.removeprefix("case"))


def by_patient(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images to store, and those of other patients to ask with."""
    files = sorted((folder / "images").glob("*.png"))
    held_out = set(sorted({patient_of(file) for file in files})[::HELD_OUT_EVERY])
    return [f for f in files if patient_of(f) not in held_out], [f for f in files if patient_of(f) in held_out]


def crops(files: list[Path], count: int, seed: int) -> Iterator[Image.Image]:
    """Yield `count` squares of 96 to 256 px that show tissue, shrunk to 96 px, image after image."""
    rng = np.random.default_rng(seed)
    for file, share in zip(files, np.array_split(np.arange(count), len(files)), strict=True):
        film = Image.open(file).convert("L")
        wanted = len(share)
        while wanted:
            side = int(rng.integers(SIDE, min(257, *film.size)))
            x, y = (int(rng.integers(0, limit - side)) for limit in film.size)
            crop = film.resize((SIDE, SIDE), box=(x, y, x + side, y + side))
            if np.asarray(crop).mean() >= MIN_MEAN_GREY:
                wanted -= 1
                yield crop


def embed(network: networks.Network, files: list[Path], count: int) -> NDArray[np.float32]:
    """In random order."""

    def of_file(network: networks.Network, file: Path, share: NDArray[np.intp]) -> NDArray[np.float32]:
        return network.describe([np.asarray(crop.convert("RGB")) for crop in crops([file], len(share), share[0])])

    shares = np.array_split(np.random.default_rng(0).permutation(count), len(files))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for share, vectors in zip(shares, pool.map(of_file, repeat(network), files, shares), strict=True):
            if share is shares[0]:
                embeddings = np.empty((count, vectors.shape[1]), np.float32)
            embeddings[share] = vectors
    return embeddings


def load(folder: Path, cache: Path, rows: int, weights: str = MOBILENET, queries: int = 1000) -> Embeddings:
    """Cached, and mapped into memory."""
    files = [cache / f"{folder.name}-{weights}-{name}.npy" for name in (rows, "queries")]
    for file, images, count in zip(files, by_patient(folder), (rows, queries), strict=True):
        if not file.exists():
            cache.mkdir(parents=True, exist_ok=True)
            np.save(file, embed(networks.make({"weights": weights, "side": SIDE}, None), images, count))
    return Embeddings(np.load(files[0], mmap_mode="r"), np.load(files[1]))
