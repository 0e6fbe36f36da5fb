"""The lines of a CSV file or a workbook, as text."""

import csv
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import chardet
import clevercsv

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables.lines import Line, check_limit
from cbidr_sql.importing.tables.text import clean, name_key
from cbidr_sql.importing.tables.workbooks import workbook_lines

MAX_BYTES = 256 << 20
MAX_LINES = 2_000_000
MAX_COLUMNS = 1000
_DIALECT_SAMPLE = 1 << 15
_SURE = 0.8  # chardet is surer of Unicode and ASCII; a few words in a legacy encoding get under 0.1
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"


def read_lines(
    path: Path, *, encoding: str | None, sheet: str | None, headings: Iterable[str], warn: Callable[[str], None]
) -> Iterator[Line]:
    """The lines that hold anything. `headings` help to choose among a workbook's sheets."""
    check_limit(path, path.stat().st_size >> 20, MAX_BYTES >> 20, "MiB")
    if _magic(path) == _OLD_OR_LOCKED_WORKBOOK:
        raise CbidrError(f"{path.name} is an .xls workbook or has a password; save it as plain .xlsx or CSV")
    if is_workbook(path):
        lines = workbook_lines(path, sheet, {name_key(heading) for heading in headings})
    else:
        lines = _csv_lines(path, encoding, warn)
    for number, cells in lines:
        check_limit(path, number, MAX_LINES, "lines")
        if any(cells):
            check_limit(path, len(cells), MAX_COLUMNS, "columns")
            yield number, cells


def is_workbook(path: Path) -> bool:
    return _magic(path) == b"PK\x03\x04"


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _csv_lines(path: Path, encoding: str | None, warn: Callable[[str], None]) -> Iterator[Line]:
    is_guess = False
    if not encoding:
        found = chardet.detect(
            path.read_bytes(), max_bytes=MAX_BYTES, prefer_superset=True, encoding_era=chardet.EncodingEra.MODERN_WEB
        )
        encoding, is_guess = found["encoding"], found["confidence"] < _SURE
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
                if is_guess and (foreign := [cell for cell in cells if not cell.isascii()]):
                    is_guess = False
                    warn(
                        f"the encoding of {path.name} was guessed as {encoding}, so line {number} has "
                        f"{clean(foreign[0])[:80]!r}; if that is wrong, import again with --encoding"
                    )
                yield number, [clean(cell) for cell in cells]
                number = reader.line_num + 1
    except csv.Error as error:
        raise CbidrError(f"{path.name}, line {number}: {error}; look for a stray quotation mark") from error
    except (UnicodeError, LookupError) as error:
        raise CbidrError(f"{path.name} cannot be read as {encoding}; give its --encoding") from error
