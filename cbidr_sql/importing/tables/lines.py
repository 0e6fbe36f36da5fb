"""What a table is read as, whatever its format."""

from pathlib import Path

from cbidr_sql.errors import CbidrError

HEAD_LINES = 50  # the header is looked for among so many lines

Line = tuple[int, list[str]]  # its number as an editor shows it, and its cells


def check_limit(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise CbidrError(f"{path.name} has more than {limit:,} {unit}; split the table and import each part")
