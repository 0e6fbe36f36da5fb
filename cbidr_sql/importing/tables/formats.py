"""The lines of a CSV file, a workbook or a data set's own kind of file, as text."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet
import clevercsv

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables import concept_lists, mias
from cbidr_sql.importing.tables.lines import Layout, Line, check_limit
from cbidr_sql.importing.tables.text import clean, name_key
from cbidr_sql.importing.tables.workbooks import workbook_lines

MAX_BYTES = 256 << 20
MAX_LINES = 2_000_000
MAX_COLUMNS = 1000
_DIALECT_SAMPLE = 1 << 15
_SURE = 0.8  # chardet is surer of Unicode and ASCII; a few words in a legacy encoding get under 0.1
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"
_WORKBOOK = b"PK\x03\x04"
LAYOUTS = (mias.INFO, concept_lists.CONCEPT_LIST)


class Source:
    """A table's file, and how it is to be read."""

    def __init__(self, path: Path, encoding: str | None = None, layouts: Iterable[Layout] = LAYOUTS) -> None:
        check_limit(path, path.stat().st_size >> 20, MAX_BYTES >> 20, "MiB")
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == _OLD_OR_LOCKED_WORKBOOK:
            raise CbidrError(f"{path.name} is an .xls workbook or has a password; save it as plain .xlsx or CSV")
        self._path, self.is_workbook = path, magic == _WORKBOOK
        self.layout: Layout | None = None
        if not self.is_workbook:
            self._encoding, self._is_guess = (encoding, False) if encoding else _detect_encoding(path)
            with self._open() as file:
                self._sample = "".join(file.readlines(_DIALECT_SAMPLE))[: 2 * _DIALECT_SAMPLE].replace("\0", "")
            self.layout = next((layout for layout in layouts if layout.recognise(self._sample.split("\n"))), None)

    def lines(self, *, sheet: str | None, headings: Iterable[str], warn: Callable[[str], None]) -> Iterator[Line]:
        """The lines that hold anything. `headings` help to choose among a workbook's sheets."""
        if self.is_workbook:
            lines = workbook_lines(self._path, sheet, {name_key(heading) for heading in headings})
        else:
            lines = self._text_lines(warn)
        for number, cells in lines:
            check_limit(self._path, number, MAX_LINES, "lines")
            if any(cells):
                check_limit(self._path, len(cells), MAX_COLUMNS, "columns")
                yield number, cells

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding=self._encoding) as file:
                yield file
        except (UnicodeError, LookupError) as error:
            raise CbidrError(f"{self._path.name} cannot be read as {self._encoding}; give its --encoding") from error

    def _text_lines(self, warn: Callable[[str], None]) -> Iterator[Line]:
        name, is_guess = self._path.name, self._is_guess
        with self._open() as file:
            for number, cells in self.layout.read(name, file) if self.layout else self._csv_lines(file):
                if is_guess and (foreign := [cell for cell in cells if not cell.isascii()]):
                    is_guess = False
                    warn(
                        f"the encoding of {name} was guessed as {self._encoding}, so line {number} has "
                        f"{foreign[0][:80]!r}; if that is wrong, import again with --encoding"
                    )
                yield number, cells

    def _csv_lines(self, file: TextIO) -> Iterator[Line]:
        number = 1
        try:
            dialect = clevercsv.Detector().detect(self._sample, delimiters=",;\t|")
            delimiter = (dialect and dialect.delimiter) or ","
            # Strict, or a quote left open would swallow the lines below it.
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            for cells in reader:
                yield number, [clean(cell) for cell in cells]
                number = reader.line_num + 1
        except csv.Error as error:
            raise CbidrError(f"{self._path.name}, line {number}: {error}; look for a stray quotation mark") from error


def _detect_encoding(path: Path) -> tuple[str, bool]:
    """The encoding, and whether it is a guess."""
    found = chardet.detect(
        path.read_bytes(), max_bytes=MAX_BYTES, prefer_superset=True, encoding_era=chardet.EncodingEra.MODERN_WEB
    )
    if found["encoding"] is None:
        raise CbidrError(f"{path.name} is neither text nor an .xlsx workbook")
    return found["encoding"], found["confidence"] < _SURE
