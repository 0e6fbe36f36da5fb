"""The collection's columns that come from the table: their names, types and roles."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cbidr_sql.errors import CbidrError
from cbidr_sql.importing.options import Options
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.tables.columns import KIND_OF_TYPE, KINDS, Column, ColumnReader, MisfitError
from cbidr_sql.importing.tables.table import Table
from cbidr_sql.importing.tables.text import name_key, snake_case, unused_name
from cbidr_sql.importing.target import WIDENINGS, Target


@dataclass(frozen=True)
class Field:
    name: str
    position: int
    column: Column


def require_column(table: Table, typed: str) -> int:
    position = table.position(typed)
    if position is None:
        raise no_such_column(typed, [heading for heading in table.headings if heading])
    return position


def no_such_column(typed: str, names: Collection[str]) -> CbidrError:
    choice = f"the columns are {', '.join(names)}" if names else "give a --table that has it"
    return CbidrError(f"there is no column {typed!r}; {choice}")


def name_columns(table: Table, own: Collection[str], target: Target) -> dict[int, str]:
    """A name for each column that has a heading or a value. `own` are the names that import itself fills."""
    names: dict[int, str] = {}
    stored = {name_key(name): name for name in reversed(target.columns)}
    for position, heading in enumerate(table.headings):
        if heading or any(tally.text for tally in table.tallies(position)):
            name = snake_case(heading) or f"column_{position + 1}"
            if name not in target.columns:
                name = stored.get(name_key(name), name)  # the heading has changed its case
            if name in own or (f"source_{name}" in target.table_columns and name not in target.table_columns):
                name = f"source_{name}"
            names[position] = unused_name(name, {*own, *names.values()})
    return names


def read_fields(
    table: Table,
    names: dict[int, str],
    file_position: int,
    options: Options,
    target: Target,
    attached: Mapping[str, Any],
    has_other_rows: bool,
    report: Report,
) -> list[Field]:
    """`has_other_rows` says whether the collection has files that the table has no row for."""
    forced = {require_column(table, typed): kind for typed, kind in options.kinds.items()}
    # A role that is not named again stays, and so does the way that its column is read.
    positions = {name: position for position, name in names.items()}
    clinical = set(
        map(table.position, options.clinical) if options.clinical else map(positions.get, attached.get("clinical", []))
    )
    named = {"label": options.label, "patient": options.patient, "series": None}
    naming = {
        table.position(typed) if typed else positions.get(attached.get(role, "")) for role, typed in named.items()
    }
    fields = []
    for position, name in names.items():
        stored = target.columns.get(name)
        spellings = target.spellings(name) if has_other_rows else []
        reader = ColumnReader(table, position, options.conventions, spellings)
        if position == file_position:
            column = Column("text", str)
        elif position in forced:
            column = reader.read_as(forced[position])
        else:
            # A label of 0 and 1 stays so, and a label that lists findings is one class.
            column = reader.infer(("number",) if position in naming else KINDS)
            if position in naming and column.sql_type == "double precision":  # 1.10 is not patient 1.1
                column = reader.read_as("text")
            if stored and column.empty:
                column.sql_type = stored
            elif stored and has_other_rows and target.has_values(name):
                column = _as_stored(reader, column, stored)
        if column.doubt and position in clinical:
            raise CbidrError(column.doubt)
        if column.doubt and position not in naming:
            report.warnings.append(f"{name} was kept as text. {column.doubt}")
        for typed, usual in column.merged:
            report.note(Finding.MERGED_SPELLING, f"{name}: {typed!r} as {usual!r}")
        fields.append(Field(name, position, column))
    return fields


def _as_stored(reader: ColumnReader, column: Column, stored: str) -> Column:
    """A few more rows say less about a column than those that the collection has."""
    if stored != column.sql_type and (stored, column.sql_type) not in WIDENINGS and stored in KIND_OF_TYPE:
        with suppress(MisfitError):
            return reader.read_as(KIND_OF_TYPE[stored], at_least=stored)
    return column
