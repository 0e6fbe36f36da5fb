"""Telling formats apart by their first bytes."""

import re
import zlib

HEAD_BYTES = 1024
GZIP = b"\x1f\x8b"

_NIFTI = re.compile(rb".{344}n\+1\0|.{4}n\+2\0\r\n\x1a\n", re.DOTALL)
_SIGNATURES = [
    (name, re.compile(pattern, re.DOTALL))
    for name, pattern in (
        ("DICOM", rb".{128}DICM"),  # first, since its preamble may be a TIFF header
        ("PNG", rb"\x89PNG\r\n\x1a\n"),
        ("JPEG", rb"\xff\xd8\xff"),
        ("TIFF", rb"II[*+]\0|MM\0[*+]"),
        ("WebP", rb"RIFF.{4}WEBP"),
        ("GIF", rb"GIF8[79]a"),
        ("BMP", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
        ("PGM", rb"P[1-6](?:(?:\s|#[^\r\n]*[\r\n])+\d+){2}\s"),
        ("NIfTI", _NIFTI.pattern),
        # Without a preamble: an early element of group 2 or 8, then its VR or a short length.
        ("DICOM", rb"[\x02\x08]\0[\0-\x20]\0(?:UL|OB|UI|CS|DA|TM|SH|LO|[\0-\x80]\0\0\0)"),
        ("DICOM", rb"\0\x08\0[\0-\x20](?:UL|UI|CS|DA|TM|SH|LO)"),
    )
]
_PIXEL_DATA = b"\xe0\x7f\x10\0"
# A Number of Frames other than 1, or a syntax that would hide it: big endian or deflated.
_MAY_HAVE_FRAMES = re.compile(rb"\x28\0\x08\0(?!(?:IS\x02\0|\x02\0\0\0)1 )|10008\.1\.2\.(?:2|1\.99)")


def recognise(head: bytes) -> str | None:
    """The format of the file that starts with `head` (HEAD_BYTES suffice), or None if cbidr reads none."""
    for name, signature in _SIGNATURES:
        if signature.match(head):
            return name
    return "NIfTI" if head.startswith(GZIP) and _NIFTI.match(_inflate(head)) else None


def is_surely_one_frame(file: bytes) -> bool:
    """False where only the format's reader can tell. Loading that takes longer than a search."""
    format = recognise(file[:HEAD_BYTES])
    if format == "DICOM":
        return (pixels := file.rfind(_PIXEL_DATA)) > 0 and not _MAY_HAVE_FRAMES.search(file, 0, pixels)
    return format in ("JPEG", "BMP", "PGM") or (format == "PNG" and b"acTL" not in file)


def _inflate(head: bytes) -> bytes:
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, 348)
    except zlib.error:
        return b""
