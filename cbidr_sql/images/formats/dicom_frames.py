"""The attributes of one frame of a DICOM data set."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.picture import Pixels

_PER_FRAME = "PerFrameFunctionalGroupsSequence"


def listed(value: Any) -> list[Any]:
    """pydicom gives None, a value or a sequence, by how many there are."""
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """An attribute's numbers; none if it is absent, or if any is not a finite number."""
    try:
        # Devices in some locales write decimal commas.
        values = [float(str(value).replace(",", ".")) for value in listed(dataset.get(keyword))]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def slice_normal(dataset: Dataset) -> Pixels | None:
    cosines = numbers(dataset, "ImageOrientationPatient")
    return np.cross(cosines[:3], cosines[3:]) if len(cosines) == 6 else None


def frame_attributes(dataset: Dataset, index: int) -> Dataset:
    """The data set with the frame's functional groups lifted to the top, where a classic image has them."""
    groups = [*listed(dataset.get("SharedFunctionalGroupsSequence")), *_own_groups(dataset, index)]
    if not groups:
        return dataset
    flat = _copy(dataset)
    for group in groups:
        for macro in group:
            if macro.VR == "SQ" and macro.value and not macro.is_private:
                flat.update({element.tag: element for element in macro.value[0] if not element.is_private})
    return flat


def single_frame(dataset: Dataset, index: int) -> Dataset:
    """The data set, less pixels, of a new instance that holds only this frame."""
    piece = _copy(dataset)
    frames = int(dataset.NumberOfFrames)
    piece.add_new("NumberOfFrames", "IS", 1)
    instance = uid.generate_uid(entropy_srcs=[str(dataset.get("SOPInstanceUID")), f"/{index}"])
    piece.add_new("SOPInstanceUID", "UI", instance)
    piece.file_meta.add_new("MediaStorageSOPInstanceUID", "UI", instance)
    piece.file_meta.add_new("FileMetaInformationGroupLength", "UL", 0)  # the writer fills it in
    for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
        piece.pop(keyword, None)
    if _PER_FRAME in dataset:
        piece.add_new(_PER_FRAME, "SQ", _own_groups(dataset, index))
    for tag in listed(dataset.get("FrameIncrementPointer")):
        if tag in dataset and frames == dataset[tag].VM:
            piece.add_new(tag, dataset[tag].VR, dataset[tag].value[index])
    _move_along_grid(piece, dataset, index)
    return piece


def _move_along_grid(piece: Dataset, dataset: Dataset, index: int) -> None:
    """Dose grids give each frame's position as an offset from the first."""
    offsets, origin = numbers(dataset, "GridFrameOffsetVector"), numbers(dataset, "ImagePositionPatient")
    if index < len(offsets) and len(origin) == 3 and (normal := slice_normal(dataset)) is not None:
        position = normal * (offsets[index] - offsets[0]) + origin
        piece.add_new("ImagePositionPatient", "DS", [format_number_as_ds(x) for x in position.tolist()])
        piece.add_new("GridFrameOffsetVector", "DS", 0)


def _own_groups(dataset: Dataset, index: int) -> list[Dataset]:
    groups = dataset.get(_PER_FRAME)
    if groups and index >= len(groups):
        raise ImageError(f"the DICOM file has functional groups for only {len(groups)} of its frames")
    return [groups[index]] if groups else []


def _copy(dataset: Dataset) -> Dataset:
    """Elements are shared with the original: replace them, and never assign to their values."""
    twin = Dataset(dict(dataset.items()))
    twin.file_meta = copy.deepcopy(dataset.file_meta)
    implicit, little = dataset.original_encoding
    twin.set_original_encoding(implicit, little, dataset.original_character_set)
    return twin
