"""The facts that a DICOM header gives a row: who, where, and how the image was made."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

from pydicom import Dataset
from pydicom.datadict import DicomDictionary
from pydicom.errors import BytesLengthException

from cbidr_sql.images.formats.dicom_frames import listed, numbers, slice_normal
from cbidr_sql.images.formats.reader import Header

# Tags are allowed, not denied: numbers and coded words of the standard's technical groups, and a few texts
# that devices fill in. Names, dates, times, instance UIDs, free text and private tags are none of these.
_GROUPS = (0x0008, 0x0018, 0x0020, 0x0028, 0x0054)
_WHOLE_VRS = ("IS", "US", "SS", "UL", "SL", "US or SS")
_NUMBER_VRS = (*_WHOLE_VRS, "DS", "FL", "FD")
_TEXTS = (
    "ConvolutionKernel",
    "FilterType",
    "Manufacturer",
    "ManufacturerModelName",
    "RescaleType",
    "SOPClassUID",
    "SequenceName",
)
_ALLOWED = {
    tag: (keyword, vr)
    for tag, (vr, _, _, _, keyword) in DicomDictionary.items()
    if keyword in _TEXTS or (tag >> 16 in _GROUPS and vr in (*_NUMBER_VRS, "CS") and keyword)
    if keyword not in ("Modality", "SpecificCharacterSet")
}
_MOST_VALUES = 16  # longer lists are tables, of no use in a filter
_A_YEAR = {"Y": 1, "M": 12, "W": 365.25 / 7, "D": 365.25}


def dicom_header(dataset: Dataset, frames: int) -> Header:
    return Header(
        "DICOM",
        frames,
        dataset.Columns,
        dataset.Rows,
        patient=_text(dataset, "PatientID"),
        study=_text(dataset, "StudyInstanceUID"),
        series=_text(dataset, "SeriesInstanceUID"),
        slice_position=_slice_position(dataset) if frames == 1 else None,
        modality=_text(dataset, "Modality"),
        age=_age(dataset),
        sex=_sex(dataset),
        tags=_tags(dataset),
    )


def _texts(dataset: Dataset, keyword: str) -> list[str]:
    return [str(value).replace("\0", "").strip() for value in listed(dataset.get(keyword))]


def _text(dataset: Dataset, keyword: str) -> str | None:
    return "\\".join(_texts(dataset, keyword)) or None


def _slice_position(dataset: Dataset) -> float | None:
    """SliceLocation comes second, since makers differ on its sign and origin."""
    origin, normal = numbers(dataset, "ImagePositionPatient"), slice_normal(dataset)
    if len(origin) == 3 and normal is not None:
        return float(normal @ origin)
    return next(iter(numbers(dataset, "SliceLocation")), None)


def _sex(dataset: Dataset) -> str | None:
    sex = (_text(dataset, "PatientSex") or "").upper()
    return sex[0] if sex in ("F", "M", "O", "FEMALE", "MALE", "OTHER") else None


def _age(dataset: Dataset) -> float | None:
    """An age of 000Y, like a birth on the day of the study, is what anonymisers leave behind."""
    stated = re.fullmatch(r"(\d{1,3}) ?([YMWD]?)", (_text(dataset, "PatientAge") or "").upper())
    if stated and (int(stated[1]) or stated[2] in ("M", "W", "D")):
        return round(int(stated[1]) / _A_YEAR[stated[2] or "Y"], 3)
    try:
        born = date.fromisoformat(_text(dataset, "PatientBirthDate") or "")
        seen = date.fromisoformat(_text(dataset, "StudyDate") or "")
    except ValueError:
        return None
    if born >= seen or born <= date(1901, 1, 1):
        return None
    years = seen.year - born.year - ((seen.month, seen.day) < (born.month, born.day))
    return float(years) or round((seen - born).days / _A_YEAR["D"], 3)


def _tags(dataset: Dataset) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    for tag in sorted(_ALLOWED.keys() & map(int, dataset.keys())):
        keyword, vr = _ALLOWED[tag]
        # One malformed tag is no reason to lose the image.
        with suppress(ValueError, OverflowError, NotImplementedError, BytesLengthException):
            values: list[Any] = numbers(dataset, keyword) if vr in _NUMBER_VRS else _texts(dataset, keyword)
            if vr in _WHOLE_VRS:
                values = [int(value) for value in values]
            if 0 < len(values) <= _MOST_VALUES:
                tags[keyword] = values if len(values) > 1 else values[0]
    return tags
