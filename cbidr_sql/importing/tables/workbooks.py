"""The lines of an xlsx workbook's table, as text."""

import datetime
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers import expat

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables.lines import HEAD_LINES, Line, check_limit
from cbidr_sql.importing.tables.text import clean, name_key

MAX_UNPACKED_BYTES = 1 << 30
_FILE_NAME = re.compile(r".+\.[A-Za-z]{2,5}")


def workbook_lines(path: Path, sheet: str | None, headings: set[str]) -> Iterator[Line]:
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which do not matter here
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            check_limit(path, unpacked >> 20, MAX_UNPACKED_BYTES >> 20, "MiB unpacked")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
                chosen = _choose_sheet(path, workbook.worksheets, sheet, headings)
                yield from _fill_down(_sheet_lines(chosen), _merged_down(chosen))
    except (zipfile.BadZipFile, KeyError, ValueError, ParseError, expat.ExpatError, OSError) as error:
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


def _merged_down(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """For each line where merged cells begin: their first column's position, and their last line."""
    merged = defaultdict(list)

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            cells = CellRange(attributes["ref"])
            merged[cells.min_row].append((cells.min_col - 1, cells.max_row))

    # openpyxl gives merged cells only for a workbook that it holds whole in memory.
    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with sheet._get_source() as source:
        parser.ParseFile(source)
    return merged


def _fill_down(lines: Iterator[Line], merged: dict[int, list[tuple[int, int]]]) -> Iterator[Line]:
    """A patient's cell is often merged over that patient's lines. Not across: a title would pass for a header."""
    held: dict[int, tuple[str, int]] = {}
    for number, cells in lines:
        for position, last in merged.get(number, ()):
            if any(cells[position : position + 1]):
                held[position] = cells[position], last
        held = {position: (text, last) for position, (text, last) in held.items() if last >= number}
        if cells:
            for position, (text, _) in held.items():
                cells += [""] * (position + 1 - len(cells))
                cells[position] = text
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
