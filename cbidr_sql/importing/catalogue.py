"""A folder's images, listed in a scratch database and found by the names that a table gives them."""

import hashlib
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from cbidr_sql.images.errors import ImageError, NotAnImage
from cbidr_sql.images.headers import HEAD_BYTES, read_header, recognise
from cbidr_sql.images.limits import MAX_BYTES
from cbidr_sql.importing.folders import READ_ERRORS, Folder, open_folder
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.tables.text import clean

EXTENSION = re.compile(r"\.(png|jpe?g|tiff?|bmp|p[bgpn]m|webp|gif|dcm|dicom|ima|nii(\.gz)?)$", re.IGNORECASE)
_MASK_WORD = "(masks?|seg|segmentations?)"
_MASK_NAME = re.compile(rf"(^|/){_MASK_WORD}/|(^|[-_. /]){_MASK_WORD}([-_ ]?\d+)?$", re.IGNORECASE)

# A key is a path from its last part to its first, so that an index finds all paths with one ending.
_SCHEMA = """
    create table images (file text primary key, size integer, sha256 text, format text, frames integer,
                         problem text, mask integer, shape text, series text, position real, first text) without rowid;
    create table keys (rank integer, key text, path text, primary key (key, rank, path)) without rowid;
"""
_NAME, _STEM, _FOLDER = range(3)
_AFTER_SLASH = chr(ord("/") + 1)


class Image(NamedTuple):
    file: str
    size: int
    sha256: str
    format: str | None = None
    frames: int = 1
    problem: str | None = None
    mask: bool = False
    shape: str = ""  # such as "640 x 480"
    series: str | None = None
    position: float | None = None


_SELECT = f"select {', '.join(Image._fields)} from images"
# A series stands where its first file does.
_ORDER_SLICES = """
    create index by_series on images (series, file);
    update images set first = (select min(file) from images other where other.series = images.series)
    where series is not null and position is not null;
    create index in_order on images (first, position, file);
"""


class Match(NamedTuple):
    paths: list[str]  # more than one if the reference is ambiguous; a folder's ends in a slash
    agrees: bool = True  # no folder in the reference differs from the file's


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """Private, on disk once it outgrows a small cache, and gone with the process."""
    with closing(sqlite3.connect("")) as scratch:
        yield scratch


@contextmanager
def open_catalogue(path: Path, report: Report, on_file: Callable[[], None]) -> Iterator["Catalogue"]:
    with open_folder(path) as folder, scratch_database() as scratch:
        catalogue = Catalogue(folder, scratch)
        catalogue.scan(report, on_file)
        yield catalogue


def path_parts(reference: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", reference) if part not in ("", ".", "..")]


def _key(reference: str) -> str:
    return "".join(f"{clean(part).casefold()}/" for part in reversed(path_parts(reference)))


class Catalogue:
    def __init__(self, folder: Folder, scratch: sqlite3.Connection) -> None:
        self.folder, self.scratch = folder, scratch
        self._above = _key(str(folder.path))
        scratch.executescript(_SCHEMA)

    def scan(self, report: Report, on_file: Callable[[], None]) -> None:
        for name, size in self.folder.files(report):
            on_file()
            try:
                image = self._examine(name, size)
            except NotAnImage:
                report.note(Finding.NOT_AN_IMAGE, name)
            except (ImageError, *READ_ERRORS) as error:
                report.note(Finding.UNREADABLE, f"{name}: {getattr(error, 'strerror', None) or error}")
            else:
                self._add(image)
        self.scratch.executescript(_ORDER_SLICES)

    def _examine(self, name: str, size: int) -> Image:
        image = Image(name, size, "", mask=bool(_MASK_NAME.search(stem_of(name))))
        with self.folder.open(name) as file:
            known = recognise(file.read(HEAD_BYTES))
            if not known and not EXTENSION.search(name):
                raise NotAnImage
            try:
                header = read_header(file)
                image = image._replace(
                    format=header.format,
                    frames=header.frames,
                    shape=f"{header.width} x {header.height}",
                    series=header.series,
                    position=header.slice_position,
                )
            except ImageError as error:
                # A DICOM report is no image. A .png that is none has been damaged, and is kept to show it.
                if size > MAX_BYTES or (known and isinstance(error, NotAnImage)):
                    raise
                image = image._replace(problem=str(error))
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return image._replace(sha256=sha256)

    def _add(self, image: Image) -> None:
        self.scratch.execute(f"insert into images values ({'?, ' * len(image)}?)", [*image, image.file])
        keys = [(_NAME, _key(image.file), image.file), (_STEM, _key(stem_of(image.file)), image.file)]
        folders = (image.file[: slash.end()] for slash in re.finditer("/", image.file))
        keys += [(_FOLDER, _key(folder), folder) for folder in folders]
        self.scratch.executemany("insert or ignore into keys values (?, ?, ?)", keys)

    def add_names(self, name_of: Callable[[str], str | None]) -> None:
        """Lets images be found by another name too, with or without their extension."""
        for image in self.images():
            if name := name_of(image.file):
                extension = image.file.removeprefix(stem_of(image.file))
                keys = [(_NAME, _key(name + extension), image.file), (_STEM, _key(name), image.file)]
                self.scratch.executemany("insert or ignore into keys values (?, ?, ?)", keys)

    def images(self) -> Iterator[Image]:
        """By name, but the slices of a series together and by position."""
        return map(Image._make, self.scratch.execute(f"{_SELECT} order by first, position, file"))

    def image(self, file: str) -> Image | None:
        row = self.scratch.execute(f"{_SELECT} where file = ?", [file]).fetchone()
        return Image._make(row) if row else None

    def files_at(self, path: str) -> Iterator[str]:
        """The file of a match, or the files in its folder that are not masks."""
        if not path.endswith("/"):
            return iter([path])
        query = "select file from images where file > ? and file < ? and not mask"
        return (file for (file,) in self.scratch.execute(query, [path, path[:-1] + _AFTER_SLASH]))

    def set_mask(self, file: str, mask: bool) -> None:
        self.scratch.execute("update images set mask = ? where file = ?", [mask, file])

    def find(self, reference: str, *, mask: bool = False, other_than: str | None = None) -> Match | None:
        """The file or folder whose path ends as `reference` does, or that is an ending of `reference`."""
        whole = key = _key(reference)
        while key:
            last = key[:-1] + _AFTER_SLASH if key == whole else key + " "
            found = self.scratch.execute(
                "select rank, key, path from keys where key >= ? and key < ? and path is not ? limit 16",
                [key, last, other_than],
            ).fetchall()
            if found:
                ranks = {
                    (
                        rank,
                        bool(_MASK_NAME.search(stem_of(path))) != mask,
                        at != key,
                        not _ends(path, reference),
                        path,
                    )
                    for rank, at, path in found
                }
                paths = sorted(rank[-1] for rank in ranks if rank[:-1] == min(ranks)[:-1])
                return Match(paths, agrees=key == whole or (key + self._above).startswith(whole))
            key = key[: key.rfind("/", 0, -1) + 1]
        return None


def stem_of(name: str) -> str:
    return EXTENSION.sub("", name)


def _ends(path: str, reference: str) -> bool:
    """In the same letter case, which tells `a.png` from `A.png`."""
    return path.endswith(reference) or stem_of(path).endswith(reference)
