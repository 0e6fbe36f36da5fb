"""What a table is read as, whatever its format."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cbidr_sql.errors import CbidrError

HEAD_LINES = 50  # the header is looked for among so many lines

Line = tuple[int, list[str]]  # its number as an editor shows it, and its cells


class Layout(NamedTuple):
    """A data set's own kind of text file."""

    recognise: Callable[[list[str]], bool]  # given the file's first lines
    read: Callable[[str, Iterable[str]], Iterator[Line]]  # given its name and lines; a header comes first


def check_limit(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise CbidrError(f"{path.name} has more than {limit:,} {unit}; split the table and import each part")
