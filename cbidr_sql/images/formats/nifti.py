"""NIfTI-1 and NIfTI-2. A frame is a slice along the third stored axis; further volumes follow on."""

import gzip
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.orientations import io_orientation
from numpy.lib.recfunctions import structured_to_unstructured

from cbidr_sql.images.errors import CutShort, ImageError
from cbidr_sql.images.formats.reader import Header
from cbidr_sql.images.formats.signatures import GZIP
from cbidr_sql.images.limits import check_bytes, check_pixels
from cbidr_sql.images.picture import Picture
from cbidr_sql.images.tones import map_levels, plain_picture, ramp, rescale, unwindowed

_CUT = "the NIfTI file is cut short: it ends before its slices do"
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a metre and a micron, by the header's code for them


class FileReader:
    def __init__(self, file: BinaryIO, format: str, size: int) -> None:
        zipped = file.read(2) == GZIP
        file.seek(0)
        self._file = gzip.GzipFile(fileobj=file, mode="rb") if zipped else file
        block = self._file.read(Nifti2Header.sizeof_hdr)
        kind: Any = Nifti2Header if block[4:7] == b"n+2" else Nifti1Header
        self._header = header = kind(block[: kind.sizeof_hdr], check=False)
        # Writers leave these at zero, and the standard reads that as one.
        header["pixdim"][:4] = np.where(header["pixdim"][:4] == 0, 1, header["pixdim"][:4])

        shape = (*header.get_data_shape(), 1, 1)
        self._shape, self._depth, self.frames = shape[:2], shape[2], math.prod(shape[2:])
        check_pixels(shape[0], shape[1], self.frames)
        self._dtype = header.get_data_dtype()
        if self._dtype.kind not in "uif" and not self._dtype.names:
            raise ImageError(f"NIfTI voxels of type {self._dtype.name} cannot be shown")
        self._start = max(header.get_data_offset(), header.single_vox_offset)
        self._slice_bytes = math.prod(self._shape) * self._dtype.itemsize
        end = self._start + self.frames * self._slice_bytes
        check_bytes(end, self.frames)
        if not zipped and end > size:
            raise CutShort(_CUT)

        self._affine = header.get_best_affine()
        self._affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
        # Radiologists' views run against the world's axes (right, anterior, superior), the earlier of the
        # two across and the later down.
        axes = io_orientation(self._affine)
        self._across, self._down = (1, 0) if axes[0, 0] > axes[1, 0] else (0, 1)
        self._steps = [-1 if direction > 0 else 1 for direction in axes[:2, 1]]

    def header(self) -> Header:
        size = self._shape[self._across], self._shape[self._down]
        position = self._position() if self.frames == 1 else None
        return Header("NIfTI", self.frames, *size, slice_position=position)

    def picture(self, index: int) -> Picture:
        stored = np.frombuffer(self._slice(index), self._dtype).reshape(self._shape, order="F")
        stored = stored[:: self._steps[0], :: self._steps[1]].transpose(self._down, self._across)
        down, across = np.linalg.norm(self._affine[:3, [self._down, self._across]], axis=0).tolist()
        if self._dtype.names:
            return replace(plain_picture(structured_to_unstructured(stored)), spacing=(down, across))
        stored = np.ascontiguousarray(stored)
        slope, intercept = self._header.get_slope_inter()
        physical = partial(rescale, slope, intercept)
        black, white = float(self._header["cal_min"]), float(self._header["cal_max"])
        tones = partial(ramp, black=black, white=white) if white > black else unwindowed
        display = map_levels(stored, lambda levels: tones(physical(levels)))
        return Picture(display, partial(physical, stored), spacing=(down, across))

    def pieces(self) -> Iterator[bytes]:
        for index in range(self.frames):
            header = self._header_of(index % self._depth)
            yield header.binaryblock.ljust(header.single_vox_offset, b"\0") + self._slice(index)

    def _slice(self, index: int) -> bytes:
        self._file.seek(self._start + index * self._slice_bytes)
        data = self._file.read(self._slice_bytes)
        if len(data) < self._slice_bytes:
            raise CutShort(_CUT)
        if index == self.frames - 1:
            self._file.read(1)  # gzip tests its checksum on reaching the end
        return data

    def _header_of(self, depth: int) -> Any:
        """The volume's header, for one slice with the origin moved to it."""
        whole, header = self._header, self._header.copy()
        header["dim"] = [3, *self._shape, 1, 1, 1, 1, 1]
        header["vox_offset"] = header.single_vox_offset
        header["slice_start"] = header["slice_end"] = header["slice_code"] = 0
        for axis in "xyz":
            header[f"srow_{axis}"][3] += depth * header[f"srow_{axis}"][2]
        if whole["qform_code"]:
            for axis, origin in zip("xyz", whole.get_qform()[:3] @ [0, 0, depth, 1], strict=True):
                header[f"qoffset_{axis}"] = origin
        return header

    def _position(self) -> float | None:
        if not (self._header["sform_code"] or self._header["qform_code"]):
            return None
        across, down = (self._affine[:3, axis] * self._steps[axis] for axis in (self._across, self._down))
        normal = np.cross(across, down)
        length = float(np.linalg.norm(normal))
        position = float(normal @ self._affine[:3, 3]) / length if length else math.nan
        return position if math.isfinite(position) else None
