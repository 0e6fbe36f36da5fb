"""mini-MIAS's Info.txt, which has prose and then a line for each lesion, as a table with a row for each image."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cbidr_sql.errors import CbidrError
from cbidr_sql.images.regions import parse_shape
from cbidr_sql.importing.tables.lines import Layout, Line
from cbidr_sql.importing.tables.text import clean

SIDE = 1024  # of every image, in pixels
NAME = re.compile(r"mdb(\d{3})\b", re.IGNORECASE)
HEADINGS = ("refnum", "patient", "tissue", "abnormality", "severity", "lesion", "lesions")

_TISSUES = {"F": "fatty", "G": "fatty-glandular", "D": "dense-glandular"}
_ABNORMALITIES = {
    "CALC": "calcification",
    "CIRC": "circumscribed mass",
    "SPIC": "spiculated mass",
    "MISC": "ill-defined mass",
    "ARCH": "architectural distortion",
    "ASYM": "asymmetry",
}
_SEVERITIES = {"B": "benign", "M": "malignant"}
_NORMAL = "normal"
_RECORD = re.compile(
    rf"MDB\d{{3}} (?P<tissue>[{''.join(_TISSUES)}]) (?:NORM|(?P<abnormality>{'|'.join(_ABNORMALITIES)})"
    rf" (?P<severity>[{''.join(_SEVERITIES)}])(?: (?P<x>\d{{1,4}}) (?P<y>\d{{1,4}}) (?P<radius>\d{{1,4}}))?)"
    r"(?: \*?NOTE ?\d\*?)?"
)


class _Lesion(NamedTuple):
    line: int
    tissue: str
    abnormality: str
    severity: str
    radius: int
    circle: str  # empty if the line gives no place


def _recognise(head: list[str]) -> bool:
    """A table that someone made from Info.txt has other separators or more columns, and may count y otherwise."""
    named = [text.upper() for text in map(clean, head) if NAME.match(text)]
    return 2 * sum(bool(_RECORD.fullmatch(text)) for text in named) > len(named)


def _read(name: str, texts: Iterable[str]) -> Iterator[Line]:
    images: defaultdict[int, list[_Lesion]] = defaultdict(list)
    for line, text in enumerate(map(clean, texts), 1):
        if named := NAME.match(text):
            images[int(named[1])].append(_lesion(name, line, text))
    yield 0, list(HEADINGS)
    for number, lesions in images.items():
        chief = max(lesions, key=lambda one: (one.severity == "malignant", one.severity != _NORMAL, one.radius))
        circles = "|".join(lesion.circle for lesion in lesions if lesion.circle)
        patient = str((number + 1) // 2)
        cells = [f"mdb{number:03}", patient, chief.tissue, chief.abnormality, chief.severity, chief.circle, circles]
        yield lesions[0].line, cells


def _lesion(name: str, line: int, text: str) -> _Lesion:
    record = _RECORD.fullmatch(text.upper())
    if not record or max(int(record["x"] or 0), int(record["y"] or 0)) > SIDE:
        raise CbidrError(
            f"{name}, line {line}: {text[:80]!r} is not a line of mini-MIAS; "
            f"write it like 'mdb003 D NORM' or 'mdb001 G CIRC B 535 425 197', with x and y up to {SIDE}"
        )
    radius = int(record["radius"] or 0)
    return _Lesion(
        line,
        _TISSUES[record["tissue"]],
        _ABNORMALITIES.get(record["abnormality"], _NORMAL),
        _SEVERITIES.get(record["severity"], _NORMAL),
        radius,
        parse_shape(f"{record['x']} {SIDE - int(record['y'])} {radius}")[1] if radius else "",  # MIAS counts y upwards
    )


INFO = Layout(_recognise, _read)
