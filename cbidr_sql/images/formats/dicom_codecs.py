"""Compressed DICOM frames. Each transfer syntax has one codec, whatever else is installed."""

import struct
from typing import Any

from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from cbidr_sql.images.errors import CutShort, ImageError
from cbidr_sql.images.picture import Pixels

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_PLUGINS = {
    **dict.fromkeys(_JPEG, "cbidr"),
    **dict.fromkeys(_JPEG_2000, "pylibjpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
}
_START_OF_FRAME = (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB, 0xF7)


def check_syntax(syntax: uid.UID) -> None:
    if syntax not in _PLUGINS and syntax not in uid.UncompressedTransferSyntaxes:
        name = syntax.name if syntax.keyword else "private or unknown"
        raise ImageError(f"the DICOM file's transfer syntax ({name}) is not supported")


def decode_stream(stream: bytes, syntax: uid.UID, options: dict[str, Any]) -> Pixels:
    """One frame's stored values, with YBR turned to RGB."""
    if syntax != uid.RLELossless:
        # Codecs fill in what a cut stream lacks, and allocate whatever size it claims.
        if b"\xff\xd9" not in stream.rstrip(b"\0")[-10:]:
            raise CutShort("the DICOM file's compressed frame is cut short: it has no end marker")
        size = _jpeg_2000_size(stream) if syntax in _JPEG_2000 else _jpeg_size(stream)
        if size != (options["rows"], options["columns"]):
            raise ImageError("the DICOM file's compressed frame is not of the size that its header gives")
    options = options | {"number_of_frames": 1, "extended_offsets": None}
    try:
        decoder, plugin = get_decoder(syntax), _PLUGINS[syntax]
        return decoder.as_array(encapsulate([stream]), index=0, decoding_plugin=plugin, **options)[0]
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise ImageError(f"the DICOM file's compressed frame is damaged ({cause})") from None


def _jpeg_size(stream: bytes) -> tuple[int, ...]:
    at = 2
    while stream[at + 1] not in _START_OF_FRAME:
        is_fill = stream[at + 1] == 0xFF
        at += 1 if is_fill else 2 + int.from_bytes(stream[at + 2 : at + 4])
    return struct.unpack_from(">HH", stream, at + 5)


def _jpeg_2000_size(stream: bytes) -> tuple[int, ...]:
    right, bottom, left, top = struct.unpack_from(">4I", stream, stream.index(b"\xff\x4f\xff\x51") + 8)
    return bottom - top, right - left


# A pydicom plug-in for libjpeg-turbo. Of pydicom's own, only a GPL one reads both 12-bit and lossless JPEG.


def is_available(syntax: str) -> bool:
    return syntax in _JPEG


def decode_jpeg(stream: bytes, runner: DecodeRunner) -> bytes:
    from imagecodecs import jpeg8_decode

    # Naming one colour space twice turns the codec's conversion off; pydicom converts, once.
    space = "RGB" if runner.samples_per_pixel == 3 else None
    samples = jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return samples.astype(f"<u{runner.bits_allocated // 8}", copy=False).tobytes()


for _syntax in _JPEG:
    get_decoder(_syntax).add_plugin("cbidr", (__name__, "decode_jpeg"))
