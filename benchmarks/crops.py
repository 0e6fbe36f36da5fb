"""Real embeddings for the search benchmarks: MobileNetV2 on crops of mini-MIAS mammograms."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image

NETWORK = "mobilenetv2_100.ra_in1k"
SIDE = 96
HELD_OUT_EVERY = 8
MIN_MEAN_GREY = 30  # darker crops are film, not breast


@dataclass(frozen=True)
class Embeddings:
    stored: NDArray[np.float32]
    queries: NDArray[np.float32]


def patient_of(path: Path) -> int:
    return (int(path.stem.removeprefix("mdb")) + 1) // 2


def crops(files: list[Path], count: int, seed: int) -> Iterator[Image.Image]:
    """Yield `count` squares of 96 to 256 px that show tissue, shrunk to 96 px, film after film."""
    rng = np.random.default_rng(seed)
    for file, share in zip(files, np.array_split(np.arange(count), len(files)), strict=True):
        film = Image.open(file).convert("L")
        wanted = len(share)
        while wanted:
            side = int(rng.integers(SIDE, 257))
            x, y = (int(rng.integers(0, limit - side)) for limit in film.size)
            crop = film.resize((SIDE, SIDE), box=(x, y, x + side, y + side))
            if np.asarray(crop).mean() >= MIN_MEAN_GREY:
                wanted -= 1
                yield crop


def embed(files: list[Path], count: int, seed: int) -> NDArray[np.float32]:
    network = timm.create_model(NETWORK, pretrained=True, num_classes=0).eval()
    network = network.to(memory_format=torch.channels_last)
    config: Any = network.pretrained_cfg
    mean, std = (torch.tensor(config[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
    vectors = np.empty((count, 1280), np.float32)
    pictures = crops(files, count, seed)
    with torch.inference_mode():
        for start in range(0, count, 16):
            grey = np.stack([np.asarray(next(pictures)) for _ in range(min(16, count - start))])
            batch = (torch.from_numpy(grey)[:, None] / 255 - mean) / std
            output = network(batch.contiguous(memory_format=torch.channels_last))
            vectors[start : start + 16] = torch.nn.functional.normalize(output).numpy()
    return vectors[np.random.default_rng(seed).permutation(count)]


def load(mammograms: Path, cache: Path, rows: int, queries: int = 400) -> Embeddings:
    """Stored rows and queries come from different patients. Both are cached."""
    file = cache / f"mammogram-crops-{rows}.npz"
    if not file.exists():
        films = sorted((mammograms / "images").glob("*.png"))
        held_out = set(sorted({patient_of(film) for film in films})[::HELD_OUT_EVERY])
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(
            file,
            stored=embed([f for f in films if patient_of(f) not in held_out], rows, seed=1),
            queries=embed([f for f in films if patient_of(f) in held_out], queries, seed=2),
        )
    arrays = np.load(file)
    return Embeddings(arrays["stored"], arrays["queries"])
