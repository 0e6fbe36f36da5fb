"""DICOM's display pipeline: modality LUT or rescale, VOI LUT or window, then inversion.

pydicom's own steps are not used for grey: they index a LUT in the pixels' type, which overflows, and
need whole images as floats.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from cbidr_sql.images.errors import ImageError
from cbidr_sql.images.formats.dicom_frames import listed, numbers
from cbidr_sql.images.picture import Display, Picture, Pixels
from cbidr_sql.images.tones import (
    map_levels,
    palette_tones,
    plain_picture,
    quantise,
    ramp,
    rescale,
    unwindowed,
)

_RGB_ONCE_DECODED = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")


def dicom_picture(stored: Pixels, dataset: Dataset) -> Picture:
    """`stored` is a decoded frame and `dataset` holds that frame's attributes."""
    kind = dataset.PhotometricInterpretation
    if kind in ("MONOCHROME1", "MONOCHROME2") and stored.ndim == 2:
        grey = _Grey(dataset)
        picture = Picture(map_levels(stored, grey.tones), partial(grey.values, stored), _units(dataset))
    elif kind == "PALETTE COLOR" and stored.ndim == 2:
        picture = plain_picture(_palette(dataset)[stored])
    elif kind in _RGB_ONCE_DECODED and stored.ndim == 3:
        picture = plain_picture(stored)
    else:
        raise ImageError(
            f"the DICOM file's photometric interpretation, {kind!s:.16} with "
            f"{dataset.SamplesPerPixel} samples a pixel, is not supported"
        )
    spacing = numbers(dataset, "PixelSpacing") or numbers(dataset, "ImagerPixelSpacing")
    known = len(spacing) == 2 and min(spacing) > 0
    return replace(picture, spacing=(spacing[0], spacing[1])) if known else picture


class _Grey:
    """Holds numbers only, so that a picture can be pickled and carries no header with it."""

    def __init__(self, dataset: Dataset) -> None:
        self._modality = _modality_step(dataset)
        self._voi = _voi_step(dataset)
        self._padding = _padding_range(dataset)
        # A presentation shape of INVERSE restates MONOCHROME1; the two never cancel.
        self._inverse = (
            dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
        )

    def tones(self, levels: Pixels) -> Display:
        real = ~self._is_padding(levels)
        shown = self._voi(self._modality(levels[real]))
        tones = np.zeros(levels.shape, np.uint8)
        tones[real] = ~shown if self._inverse else shown
        return tones

    def values(self, stored: Pixels) -> Pixels:
        """Padding is no measurement, so it takes the darkest real value: air, in CT."""
        values, padding = self._modality(stored), self._is_padding(stored)
        if padding.any() and not padding.all():
            real = values[~padding]
            return np.where(padding, real.max() if self._inverse else real.min(), values)
        return values

    def _is_padding(self, stored: Pixels) -> Pixels:
        if not self._padding:
            return np.zeros(stored.shape, bool)
        return (stored >= min(self._padding)) & (stored <= max(self._padding))


class _Lut:
    def __init__(self, item: Dataset, dataset: Dataset, *, signed: bool) -> None:
        entries, first, bits = item.LUTDescriptor
        entries = entries % 65536 or 65536
        self._first = _as_signed(first) if signed else first
        data = item.LUTData
        if isinstance(data, bytes):
            word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
            self._table = np.frombuffer(data, np.uint8 if len(data) < 2 * entries else word, entries)
        else:
            self._table = np.array(listed(data)).astype(np.uint16)
        self._white = 2 ** max(bits, int(self._table.max()).bit_length()) - 1

    def look_up(self, values: Pixels) -> Pixels:
        index = np.clip(np.rint(values.astype(np.float32) - self._first), 0, len(self._table) - 1)
        return self._table.take(index.astype(np.intp))

    def tones(self, values: Pixels) -> Display:
        return ramp(self.look_up(values), 0, self._white)


def _modality_step(dataset: Dataset) -> Callable[[Pixels], Pixels]:
    if luts := dataset.get("ModalityLUTSequence"):
        return _Lut(luts[0], dataset, signed=_is_signed(dataset)).look_up
    for keyword in ("RescaleSlope", "RescaleIntercept"):
        if listed(dataset.get(keyword)) and not numbers(dataset, keyword):
            raise ImageError(f"the DICOM file's {keyword} is not a number")
    slope, intercept = _first(dataset, "RescaleSlope"), _first(dataset, "RescaleIntercept")
    return partial(rescale, slope, intercept)


def _voi_step(dataset: Dataset) -> Callable[[Pixels], Display]:
    """The first VOI LUT, else the first window (PS3.3 C.11.2), else the values' own range."""
    if luts := dataset.get("VOILUTSequence"):
        signed = _is_signed(dataset) or (_first(dataset, "RescaleIntercept") or 0) < 0
        return _Lut(luts[0], dataset, signed=signed and not dataset.get("ModalityLUTSequence")).tones
    centre, width = _first(dataset, "WindowCenter"), _first(dataset, "WindowWidth")
    if centre is None or width is None or width <= 0:
        bits = dataset.get("BitsStored") or 8
        return partial(ramp, black=0, white=2**bits - 1) if bits < 8 else unwindowed
    function = dataset.get("VOILUTFunction")
    if function == "SIGMOID":
        return partial(_sigmoid, centre, width)
    # LINEAR is defined on whole numbers, and only for widths from 1.
    exact = function == "LINEAR_EXACT" or width < 1 or "BitsStored" not in dataset
    return partial(ramp, black=centre - width / 2, white=centre + width / 2 - (0 if exact else 1))


def _sigmoid(centre: float, width: float, values: Pixels) -> Display:
    # The logistic function, in a form that cannot overflow.
    return quantise(0.5 + 0.5 * np.tanh(2 * (values.astype(np.float64) - centre) / width))


def _padding_range(dataset: Dataset) -> list[float]:
    for prefix in ("", "Float", "DoubleFloat"):
        if ends := numbers(dataset, f"{prefix}PixelPaddingValue"):
            ends += numbers(dataset, f"{prefix}PixelPaddingRangeLimit")
            return [_as_signed(end) for end in ends] if _is_signed(dataset) else ends
    return []


def _palette(dataset: Dataset) -> Display:
    """The colour of every stored value."""
    tables = dataset.group_dataset(0x0028)
    tables.file_meta = dataset.file_meta
    palette = apply_color_lut(np.arange(2 ** min(dataset.BitsAllocated, 16)), tables)[:, :3]
    # pydicom reads plain tables in the machine's byte order, whatever the file's.
    if "RedPaletteColorLookupTableData" in tables and not tables.file_meta.TransferSyntaxUID.is_little_endian:
        palette = palette.byteswap()
    return palette_tones(palette)


def _units(dataset: Dataset) -> str | None:
    if luts := dataset.get("ModalityLUTSequence"):
        units = luts[0].get("ModalityLUTType")
    elif dataset.get("Modality") == "PT":
        units = dataset.get("Units")
    else:
        # CT states its rescale type only where that is not HU.
        is_ct = dataset.get("Modality") == "CT" and "LOCALIZER" not in listed(dataset.get("ImageType"))
        units = dataset.get("RescaleType") or ("HU" if is_ct and "RescaleIntercept" in dataset else None)
    return str(units) if units and units != "US" else None  # US is "unspecified"


def _first(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def _is_signed(dataset: Dataset) -> bool:
    return bool(dataset.get("PixelRepresentation"))


def _as_signed(value: float) -> float:
    """Attributes that follow the pixels' sign are often written unsigned."""
    return value - 65536 if value >= 32768 else value
