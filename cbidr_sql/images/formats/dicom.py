"""A DICOM file: its data set, and its pixels read a frame at a time."""

import struct
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from itertools import islice
from typing import Any, BinaryIO, cast

import numpy as np
from pydicom import DataElement, Dataset, dcmwrite, uid
from pydicom.datadict import keyword_for_tag
from pydicom.encaps import encapsulate, generate_frames, get_frame, parse_basic_offsets, parse_fragments
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.pixels import as_pixel_options, get_decoder, pack_bits
from pydicom.pixels.utils import get_expected_length
from pydicom.tag import BaseTag

from cbidr_sql.images.errors import CutShort, ImageError, NotAnImage
from cbidr_sql.images.formats.dicom_codecs import check_syntax, decode_stream
from cbidr_sql.images.formats.dicom_display import dicom_picture
from cbidr_sql.images.formats.dicom_facts import dicom_header
from cbidr_sql.images.formats.dicom_frames import frame_attributes, single_frame
from cbidr_sql.images.formats.dicom_views import laterality, view
from cbidr_sql.images.formats.reader import Header
from cbidr_sql.images.limits import check_bytes, check_pixels
from cbidr_sql.images.picture import Picture, Pixels

# pydicom warns of every departure from the standard, and quotes the values, which may be a patient's.
warnings.filterwarnings("ignore", module=r"pydicom\.")

_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_CUT = "the DICOM file is cut short: it ends before its pixel data does"
_BARE_SYNTAXES: dict[object, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


class FileReader:
    def __init__(self, file: BinaryIO, format: str, size: int) -> None:
        _check_inflated_size(file)
        self._pixel_tag, self._pixel_vr, self._pixel_bytes = 0, "", 0
        self._dataset = dataset = read_partial(file, self._at_pixels, force=True)
        if not self._pixel_tag:
            raise _no_pixels(dataset)
        if not dataset.file_meta.get("TransferSyntaxUID"):
            dataset.file_meta.TransferSyntaxUID = _BARE_SYNTAXES[dataset.original_encoding]
        self._syntax = dataset.file_meta.TransferSyntaxUID
        check_syntax(self._syntax)
        for keyword in ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PhotometricInterpretation"):
            if dataset.get(keyword) is None:
                raise ImageError(f"the DICOM file lacks {keyword}")
        self.frames = int(dataset.get("NumberOfFrames") or 1)
        check_pixels(dataset.Columns, dataset.Rows, self.frames)
        check_bytes(get_expected_length(dataset) // self.frames)

        if self._syntax.is_deflated:
            file = cast(BinaryIO, dataset.buffer)
            size = len(cast(BytesIO, file).getvalue())
        self._file = file
        self._start = file.tell() + (12 if self._pixel_vr else 8)  # past tag, VR and length
        if self._syntax.is_encapsulated:
            self._check_fragments(size)
        elif min(size - self._start, self._pixel_bytes) < get_expected_length(dataset):
            raise CutShort(_CUT)

    def header(self) -> Header:
        return self._header(frame_attributes(self._dataset, 0))

    def picture(self, index: int) -> Picture:
        if self._syntax.is_encapsulated:
            self._file.seek(self._start)
            stream = get_frame(self._file, index, **self._frame_options())
            stored = decode_stream(stream, self._syntax, self._pixel_options())
        else:
            stored, _ = self._native(index, raw=False)
        attributes = frame_attributes(self._dataset, index)
        return replace(dicom_picture(stored, attributes), header=self._header(attributes))

    def pieces(self) -> Iterator[bytes]:
        frames = self._compressed_pieces() if self._syntax.is_encapsulated else self._native_pieces()
        for piece in frames:
            out = BytesIO()
            piece.preamble = bytes(128)
            dcmwrite(out, piece)
            yield out.getvalue()

    def _header(self, attributes: Dataset) -> Header:
        header = dicom_header(attributes, self.frames)
        return replace(header, laterality=laterality(header.tags), view=view(attributes, header.tags))

    def _compressed_pieces(self) -> Iterator[Dataset]:
        """Compressed frames are copied as they are."""
        self._file.seek(self._start)
        count = 0
        for stream in islice(generate_frames(self._file, **self._frame_options()), self.frames):
            piece = single_frame(self._dataset, count)
            piece.add(DataElement(self._pixel_tag, "OB", encapsulate([stream]), is_undefined_length=True))
            count += 1
            yield piece
        if count < self.frames:
            raise CutShort(f"the DICOM file holds only {count} of its {self.frames} frames")

    def _native_pieces(self) -> Iterator[Dataset]:
        bits = self._dataset.BitsAllocated
        vr = {0x7FE00008: "OF", 0x7FE00009: "OD"}.get(self._pixel_tag, "OB" if bits <= 8 else "OW")
        for index in range(self.frames):
            stored, layout = self._native(index, raw=True)
            piece = single_frame(self._dataset, index)
            if stored.ndim == 3:
                piece.add_new("PlanarConfiguration", "US", 0)
                piece.add_new("PhotometricInterpretation", "CS", str(layout["photometric_interpretation"]))
            piece.add_new(self._pixel_tag, vr, pack_bits(stored) if bits == 1 else stored.tobytes())
            yield piece

    def _native(self, index: int, *, raw: bool) -> tuple[Pixels, dict[str, str | int]]:
        if self._dataset.BitsAllocated == 1:
            return self._bits(index), {}
        self._file.seek(self._start)
        options = self._pixel_options()
        return get_decoder(self._syntax).as_array(self._file, index=index, raw=raw, **options)

    def _bits(self, index: int) -> Pixels:
        """pydicom misreads a frame that starts within a byte."""
        rows, columns = self._dataset.Rows, self._dataset.Columns
        offset, skip = divmod(index * rows * columns, 8)
        self._file.seek(self._start + offset)
        packed = np.frombuffer(self._file.read(rows * columns // 8 + 2), np.uint8)
        return np.unpackbits(packed, bitorder="little")[skip : skip + rows * columns].reshape(rows, columns)

    def _pixel_options(self) -> dict[str, Any]:
        keyword = keyword_for_tag(self._pixel_tag)
        options = as_pixel_options(self._dataset, pixel_keyword=keyword, pixel_vr=self._pixel_vr)
        return {"planar_configuration": 0} | options

    def _frame_options(self) -> dict[str, Any]:
        offsets = self._pixel_options().get("extended_offsets")
        return {"number_of_frames": self.frames, "extended_offsets": offsets}

    def _at_pixels(self, tag: BaseTag, vr: str | None, length: int) -> bool:
        if tag in _PIXEL_TAGS:
            self._pixel_tag, self._pixel_vr, self._pixel_bytes = tag, vr or "", length
        return tag in _PIXEL_TAGS

    def _check_fragments(self, size: int) -> None:
        self._file.seek(self._start)
        parse_basic_offsets(self._file)
        count, offsets = parse_fragments(self._file)
        if count < self.frames:
            raise CutShort(_CUT)
        self._file.seek(offsets[-1] + 4)
        (length,) = struct.unpack("<I", self._file.read(4))
        if offsets[-1] + 8 + length > size:
            raise CutShort(_CUT)


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates a deflated file whole, however large it turns out."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (chunk := file.read(16384)):
            size += len(inflater.decompress(chunk))
            check_bytes(size)
    file.seek(0)


def _no_pixels(dataset: Dataset) -> ImageError:
    kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    # A UID that was cut may spell another, so the kind counts only if a data set follows it.
    if not (kind and len(dataset)) or "Image Storage" in kind.name or "BitsAllocated" in dataset:
        return CutShort("the DICOM file has no pixel data: it is cut short, or was saved without")
    return NotAnImage(f"the DICOM file is no image but {kind.name if kind.keyword else 'a private object'}")
