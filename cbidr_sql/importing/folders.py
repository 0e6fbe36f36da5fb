"""The files of a folder or a zip, by their paths from its top."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol, cast

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.report import Finding, Report

ZIP_ALLOWANCE = 1 << 30  # a zip may unpack to this many bytes,
MAX_ZIP_RATIO = 100  # or to so many times its size


class Folder(Protocol):
    path: Path

    def files(self, report: Report) -> Iterator[tuple[str, int]]:
        """The name and size of each file that is not hidden, in any order."""

    def open(self, name: str) -> BinaryIO: ...


# What zipfile raises for a damaged member, a password or an unknown compression
READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@contextmanager
def open_folder(path: Path) -> Iterator[Folder]:
    if path.is_dir():
        yield Directory(path.resolve())
        return
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise CbidrError(f"{path} is neither a folder nor a complete zip") from error
    with archive:
        yield Archive(path.resolve(), archive)


def _is_hidden(part: str) -> bool:
    return (part.startswith(".") and part not in (".", "..")) or part in (
        "__MACOSX",
        "@eaDir",
        "$RECYCLE.BIN",
    )


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def files(self, report: Report) -> Iterator[tuple[str, int]]:
        return self._walk("", (), report)

    def _walk(self, prefix: str, above: tuple[Path, ...], report: Report) -> Iterator[tuple[str, int]]:
        here = (self.path / prefix).resolve()
        if any(folder.is_relative_to(here) for folder in above):  # a link that leads back up
            return
        try:
            entries = os.scandir(here)
        except OSError as error:
            report.note(Finding.UNREADABLE, f"{prefix or here}: {error.strerror}")
            return
        with entries:
            for entry in entries:
                name = prefix + entry.name
                if _is_hidden(entry.name):
                    continue
                if name.encode(errors="replace").decode() != name:
                    report.note(Finding.UNREADABLE, f"{name}: the name is not UTF-8; rename it")
                    continue
                try:
                    size = entry.stat().st_size
                except OSError as error:
                    report.note(Finding.UNREADABLE, f"{name}: {error.strerror}")
                    continue
                if entry.is_dir():
                    yield from self._walk(name + "/", (*above, here), report)
                elif entry.is_file():
                    yield name, size
                else:  # reading a pipe would never end
                    report.note(Finding.NOT_AN_IMAGE, name)

    def open(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")


class Archive:
    """Nothing is unpacked to disk, so a member's name cannot lead anywhere."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        # zipfile never gives more of a member than its stated size.
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > max(ZIP_ALLOWANCE, MAX_ZIP_RATIO * path.stat().st_size):
            raise CbidrError(
                f"{path.name} unpacks to {unpacked:,} bytes, over {MAX_ZIP_RATIO} times its size; "
                "if you trust it, unpack it and import the folder"
            )
        self._members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}

    def files(self, report: Report) -> Iterator[tuple[str, int]]:
        for name, member in self._members.items():
            if not name.endswith("/") and not any(map(_is_hidden, name.split("/"))):
                yield name, member.file_size

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, self._archive.open(self._members[name]))
