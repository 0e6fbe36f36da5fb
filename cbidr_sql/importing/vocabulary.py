"""A file that gives each concept its name and semantic type."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.tables.categories import DASHES, UNKNOWN
from cbidr_sql.importing.tables.concept_lists import UMLS_ID
from cbidr_sql.importing.tables.formats import Source
from cbidr_sql.importing.tables.lines import HEAD_LINES, Line
from cbidr_sql.importing.tables.text import fold, name_key

MAX_CONCEPTS = 200_000
_BLANK = UNKNOWN - {"unknown", "missing"} | DASHES  # those two are names of concepts
# The likeliest first: beside `CUI`, a column `Concept` holds the name.
_HEADINGS = {
    "concept": ("cui", "cuis", "umlscui", "umlsid", "conceptid", "concept", "code", "tag", "id"),
    "name": ("name", "canonicalname", "conceptname", "preferredname", "umlsname", "term", "str", "label", "concept"),
    "semantic_type": ("semantictype", "semantictypes", "semtype", "semtypes", "sty", "type", "tui"),
}

Entry = dict[str, str | None]


def read_vocabulary(path: Path, warn: Callable[[str], None]) -> list[Entry]:
    """Entries as `cbidr.set_vocabulary` takes them."""
    headings = [heading for choices in _HEADINGS.values() for heading in choices]
    lines = Source(path, layouts=()).lines(sheet=None, headings=headings, warn=warn)
    head = list(islice(lines, HEAD_LINES))
    positions, width, start = _find_columns(path, head)
    entries: dict[str, Entry] = {}
    repeats = set()
    for concept, entry in _entries(path, chain(head[start:], lines), positions, width):
        if entries.setdefault(concept, entry) != entry:
            repeats.add(concept)
        if len(entries) > MAX_CONCEPTS:
            raise CbidrError(f"{path.name} has more than {MAX_CONCEPTS:,} concepts; keep those that you use")
    if not entries:
        raise CbidrError(f"{path.name} has no rows below its header")
    if repeats:
        warn(f"{path.name} has differing lines for {len(repeats):,} concepts, such as {min(repeats)}; the first holds.")
    return list(entries.values())


def _find_columns(path: Path, head: list[Line]) -> tuple[dict[str, int], int, int]:
    """Each field's position, the number of columns, and where in `head` the entries start."""
    for start, (_, cells) in enumerate(head):
        keys, positions = list(map(name_key, cells)), dict[str, int]()
        for field, choices in _HEADINGS.items():
            found = (keys.index(key) for key in choices if key in keys and keys.index(key) not in positions.values())
            if (position := next(found, None)) is not None:
                positions[field] = position
        if "concept" in positions and len(positions) > 1:
            return positions, len(cells), start + 1
        if UMLS_ID.fullmatch(cells[0]) and any(cells[1:]):
            if start and len(head[start - 1][1]) > 2 and all(head[start - 1][1]):
                break  # a header that says nothing of which column is which
            return {field: position for position, field in enumerate(_HEADINGS)}, min(len(cells), 3), start
    raise CbidrError(f"{path.name} is no vocabulary; give it the header concept,name,semantic_type")


def _entries(path: Path, lines: Iterator[Line], positions: dict[str, int], width: int) -> Iterator[tuple[str, Entry]]:
    for number, cells in lines:
        if any(cells[width:]):
            raise CbidrError(
                f"{path.name}, line {number} has more than {width} values; "
                "put quotation marks around a value that holds the separator"
            )
        texts = {field: "".join(cells[position : position + 1]) for field, position in positions.items()}
        concept = texts.pop("concept")
        concept = concept.upper() if UMLS_ID.fullmatch(concept) else concept
        known = {field: text for field, text in texts.items() if fold(text) not in _BLANK}
        if concept and known:
            yield concept, {"concept": concept, "name": known.get("name"), "semantic_type": known.get("semantic_type")}
