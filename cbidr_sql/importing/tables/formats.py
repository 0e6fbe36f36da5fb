"""The lines of a CSV file or a workbook, as text."""

import csv
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import chardet
import clevercsv
import openpyxl

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables.text import clean, name_key

MAX_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 1 << 30
MAX_LINES = 2_000_000
MAX_COLUMNS = 1000
HEAD_LINES = 50  # the header is looked for among so many lines
_DIALECT_SAMPLE = 1 << 15
_FILE_NAME = re.compile(r".+\.[A-Za-z]{2,5}")
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"

Line = tuple[int, list[str]]  # its number as an editor shows it, and its cells


def read_lines(
    path: Path, *, encoding: str | None = None, sheet: str | None = None, headings: Iterable[str] = ()
) -> Iterator[Line]:
    """The lines that hold anything. `headings` help to choose among a workbook's sheets."""
    _check_limit(path, path.stat().st_size >> 20, MAX_BYTES >> 20, "MiB")
    if _magic(path) == _OLD_OR_LOCKED_WORKBOOK:
        raise CbidrError(f"{path.name} is an .xls workbook or has a password; save it as plain .xlsx or CSV")
    if is_workbook(path):
        lines = _workbook_lines(path, sheet, {name_key(heading) for heading in headings})
    else:
        lines = _csv_lines(path, encoding)
    for number, cells in lines:
        _check_limit(path, number, MAX_LINES, "lines")
        if any(cells):
            _check_limit(path, len(cells), MAX_COLUMNS, "columns")
            yield number, cells


def is_workbook(path: Path) -> bool:
    return _magic(path) == b"PK\x03\x04"


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _check_limit(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise CbidrError(f"{path.name} has more than {limit:,} {unit}; split the table and import each part")


def _csv_lines(path: Path, encoding: str | None) -> Iterator[Line]:
    encoding = (
        encoding
        or chardet.detect(
            path.read_bytes(),
            max_bytes=MAX_BYTES,
            prefer_superset=True,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
        )["encoding"]
    )
    if encoding is None:
        raise CbidrError(f"{path.name} is neither text nor an .xlsx workbook")
    number = 1
    try:
        with path.open(encoding=encoding) as file:
            sample = "".join(file.readlines(_DIALECT_SAMPLE))[: 2 * _DIALECT_SAMPLE].replace("\0", "")
            dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|")
            file.seek(0)
            delimiter = (dialect and dialect.delimiter) or ","
            # Strict, or a quote left open would swallow the lines below it.
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            for cells in reader:
                yield number, [clean(cell) for cell in cells]
                number = reader.line_num + 1
    except csv.Error as error:
        raise CbidrError(f"{path.name}, line {number}: {error}; look for a stray quotation mark") from error
    except (UnicodeError, LookupError) as error:
        raise CbidrError(f"{path.name} cannot be read as {encoding}; give its --encoding") from error


def _workbook_lines(path: Path, sheet: str | None, headings: set[str]) -> Iterator[Line]:
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which do not matter here
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            _check_limit(path, unpacked >> 20, MAX_UNPACKED_BYTES >> 20, "MiB unpacked")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
                yield from _sheet_lines(_choose_sheet(path, workbook.worksheets, sheet, headings))
    except (zipfile.BadZipFile, KeyError, ValueError, ParseError, OSError) as error:
        raise CbidrError(f"{path.name} is damaged or not an .xlsx workbook: {error}") from error


def _choose_sheet(path: Path, sheets: list[Any], title: str | None, headings: set[str]) -> Any:
    def likeness(sheet: Any) -> tuple[int, bool, bool]:
        """A sheet of notes has one column, and a data dictionary has the headings down its side."""
        head = [cells for _, cells in islice(_sheet_lines(sheet), HEAD_LINES)]
        named = max((len(headings & set(map(name_key, cells))) for cells in head), default=0)
        naming_files = sum(any(map(_FILE_NAME.fullmatch, cells)) for cells in head)
        return named, 2 * naming_files >= len(head) > 0, sum(sum(map(bool, cells)) > 1 for cells in head) > 1

    if title is not None:
        chosen = [sheet for sheet in sheets if name_key(sheet.title) == name_key(title)]
    else:
        scores = {sheet: likeness(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
        chosen = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if len(chosen) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in chosen or sheets)
        raise CbidrError(f"{path.name} has the sheets {titles}; choose one with --sheet")
    return chosen[0]


def _sheet_lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs record too small a range
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell_text(cell) for cell in row]
        while cells and not cells[-1]:  # formatted, but empty
            cells.pop()
        yield number, cells


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # an id shown with its leading zeros
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return clean(str(value))
