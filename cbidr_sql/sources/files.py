"""Reading a file that a row refers to."""

import errno
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from cbidr_sql.errors import Unavailable
from cbidr_sql.images.errors import ImageError

_THE_REFERENCES_FAULT = {
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EACCES,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENXIO,
}


def open_under(reference: str, roots: Sequence[Path]) -> BinaryIO:
    """The file if, with links resolved, it lies under a root. No message repeats the path."""
    if not Path(reference).is_absolute():
        raise ImageError("the reference is not an absolute path")
    path = Path(os.path.realpath(reference))
    root = next((root for root in map(Path, map(os.path.realpath, roots)) if path.is_relative_to(root)), None)
    if root is None:
        raise ImageError("the file is outside the folders that may be read; see `cbidr worker --root`")
    try:
        return os.fdopen(_open_without_links(root, path), "rb")
    except OSError as error:
        if error.errno not in _THE_REFERENCES_FAULT:
            raise
        if not root.is_dir() or not any(root.iterdir()):
            raise Unavailable(f"the folder {root} is missing or empty; is its disk mounted?") from None
        raise ImageError(f"the file cannot be read: {error.strerror}") from None


def _open_without_links(root: Path, path: Path) -> int:
    """A step at a time, so that a link put in after the check leads nowhere."""
    handle = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for part in path.relative_to(root).parts:
        parent = handle
        try:
            handle = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        os.close(handle)
        raise ImageError("the reference is not a regular file")
    return handle
