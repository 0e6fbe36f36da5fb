"""What a bad file or region raises. No message holds patient data."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from cbidr_sql.errors import CbidrError


class ImageError(CbidrError):
    """The input's fault: trying again will not help."""


class NotAnImage(ImageError):
    """The file is something else, such as a DICOMDIR, a report or a PDF."""


class EmptyRegion(ImageError):
    """The region holds no pixel, so there is nothing to describe."""


class CutShort(ImageError):
    """The file ends before its pixels do."""


@contextmanager
def blaming_the_file(format: str) -> Iterator[None]:
    """Turn whatever a parser or codec raises into an ImageError. Faults of the machine pass."""
    try:
        yield
    except (ImageError, ImportError):
        raise
    except MemoryError:
        raise ImageError(f"the {format} file needs more memory than this process may use") from None
    except Exception as error:
        # EINVAL is a seek to an offset that the file made up.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        # pydicom quotes the values that it cannot parse, and they may be a patient's.
        detail = type(error).__name__ if format == "DICOM" else str(error) or type(error).__name__
        raise ImageError(f"the {format} file is damaged or cut short ({detail})") from None
