"""The scored slices, the warped queries, and what counts as relevant."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import torch
from numpy.typing import NDArray

from cbidr_sql.images.decoding import decode
from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.picture import Picture
from extractor_worker.evaluation import metrics
from extractor_worker.extractors.lung.masks import AIR, find_lungs
from extractor_worker.learning.wssln.warps import knots, warped

# The patients that train, and those that are scored.
SPLITS = {
    "guide": (["dx-a0001"], ["dx-a0002"]),
    "score": (["dx-a0001", "dx-a0002"], ["lidc-0001", "lidc-0002", "lidc-0003"]),
}
RELEVANT_WITHIN = 10.0  # millimetres
KNOTS, KNOT_MOVE, TURN, SCALING, SHIFT = 4, 6.0, np.radians(6), 0.06, 10.0
WARPS_A_SLICE, SEED, K = 2, 20240, 10


@dataclass(frozen=True)
class Slice:
    patient: str
    position: float
    file: bytes

    @cached_property
    def picture(self) -> Picture:
        return decode(self.file)


@dataclass(frozen=True)
class Query:
    """`among` and `relevant` are places in the gallery."""

    slice: Slice
    among: NDArray[np.intp]
    relevant: frozenset[int]


def slices_of(data: Path, patients: Sequence[str]) -> list[Slice]:
    """Those that can be decoded, and show lung."""
    found = []
    for file in sorted(file for patient in patients for file in (data / "lung-ct" / patient).iterdir()):
        with suppress(ImageError):
            picture = decode(content := file.read_bytes())
            assert picture.header and picture.header.slice_position is not None
            if find_lungs(picture):
                found.append(Slice(file.parent.name, picture.header.slice_position, content))
    return found


def queries_for(gallery: Sequence[Slice], warps: int = WARPS_A_SLICE) -> list[Query]:
    random, queries = np.random.default_rng(SEED), []
    for n, source in enumerate(gallery):
        among = np.delete(np.arange(len(gallery)), n)
        relevant = frozenset(
            m
            for m in among.tolist()
            if gallery[m].patient == source.patient and abs(gallery[m].position - source.position) <= RELEVANT_WITHIN
        )
        queries += [Query(_warp(source, random), among, relevant) for _ in range(warps) if relevant]
    return queries


def figures(queries: Sequence[Query], rankings: Sequence[Sequence[int]]) -> dict[str, NDArray[np.float64]]:
    """Each query's average precision at 10, and its precision at 5."""
    marks = [[n in query.relevant for n in ranking] for query, ranking in zip(queries, rankings, strict=True)]
    values = metrics.retrieval(metrics.marks_of(marks, K), np.array([len(query.relevant) for query in queries]), [5, K])
    return {"mAP@10": values["map_at_10"].astype(np.float64), "P@5": values["precision_at_5"].astype(np.float64)}


def _warp(source: Slice, random: np.random.Generator) -> Slice:
    picture = source.picture
    assert picture.spacing
    millimetre = 2 / (picture.width * picture.spacing[1])
    turn, scale = random.uniform(-TURN, TURN), 1 + random.uniform(-SCALING, SCALING)
    places = scale * knots(KNOTS) @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    places += millimetre * (random.uniform(-SHIFT, SHIFT, 2) + random.normal(0, KNOT_MOVE, places.shape))
    above_air = torch.from_numpy(picture.values - AIR)[None, None]
    values = warped(above_air, torch.from_numpy(places).float()[None])[0, 0].numpy() + AIR

    dataset, file = pydicom.dcmread(BytesIO(source.file), stop_before_pixels=True), BytesIO()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(values.round().astype(np.int16), "MONOCHROME2", 16)
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0
    dataset.save_as(file, implicit_vr=False, little_endian=True)
    return Slice(source.patient, source.position, file.getvalue())
