"""The concept files of ImageCLEFcaption and ROCO, as a table of two columns.

A line is an image's name and its UMLS ids. From year to year a tab, a comma, a bar or a space follows the name,
and a semicolon, a comma or a tab stands between the ids. Only some years have a header.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from cbidr_sql.importing.tables.lines import Layout, Line
from cbidr_sql.importing.tables.text import clean

HEADINGS = ("ID", "CUIs")
UMLS_ID = re.compile(r"C[L\d]\d{6}", re.IGNORECASE)

_GAP = re.compile(rf"[\t,;|]|\s(?={UMLS_ID.pattern}\b)", re.IGNORECASE)
_QUOTED = re.compile(r'\s*"([^"]*)"(.*)', re.DOTALL)
_CONCEPT_HEADING = re.compile("cui|concept|umls|tag", re.IGNORECASE)


def _cells(text: str) -> list[str]:
    """The name, which may be empty, and then the cells that are not."""
    if quoted := _QUOTED.match(text):
        name, others = quoted[1], _GAP.split(quoted[2])
    else:
        name, *others = _GAP.split(text)
    return [clean(name), *filter(None, (clean(cell.replace('"', "")) for cell in others))]


def _lists_ids(cells: list[str]) -> bool:
    return len(cells) > 1 and all(map(UMLS_ID.fullmatch, cells[1:]))


def _recognise(head: list[str]) -> bool:
    lines = [cells for cells in map(_cells, head) if len(cells) > 1]
    start = next((position for position, cells in enumerate(lines) if _lists_ids(cells)), None)
    if start is None or 2 * sum(map(_lists_ids, lines)) <= len(lines) - start:
        return False
    # Under another heading, C0000123 may be a patient.
    return start == 0 or any(map(_is_header, lines[:start]))


def _is_header(cells: list[str]) -> bool:
    return len(cells) == 2 and not _lists_ids(cells) and bool(_CONCEPT_HEADING.search(cells[1]))


def _read(_name: str, texts: Iterable[str]) -> Iterator[Line]:
    lines = enumerate(map(_cells, texts), 1)
    head: list[Line] = []
    for line in lines:
        head.append(line)
        if _lists_ids(line[1]):
            break
    header = next((line for line in reversed(head) if _is_header(line[1])), (0, list(HEADINGS)))
    yield header
    for number, (name, *concepts) in chain(head, lines):
        if number != header[0]:  # a title is left out as a row without an image
            yield number, [name, ";".join(text.upper() if UMLS_ID.fullmatch(text) else text for text in concepts)]


CONCEPT_LIST = Layout(_recognise, _read)
