"""The options and output that commands share."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, TextIO

import click

from cbidr_sql.cli import printable
from cbidr_sql.client import Client

INSTALLING_COMMANDS = ("import", "demo")  # they make tables anyway
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

database_option = click.option(
    "--database",
    metavar="URL",
    callback=lambda context, _, url: url or context.obj,
    help="A PostgreSQL server. By default CBIDR_DATABASE_URL, or else cbidr's own.",
)
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
)


def with_client(function: Callable[..., None]) -> Callable[..., None]:
    @database_option
    @wraps(function)
    def connected(database: str | None, **arguments: Any) -> None:
        install = click.get_current_context().command.name in INSTALLING_COMMANDS
        with Client.open(database, install=install) as client:
            function(client, **arguments)

    return connected


def print_rows(rows: Sequence[Mapping[str, Any]], output_format: str, columns: Sequence[str] = ()) -> None:
    """`columns` heads the output where there may be no rows."""
    columns = list(rows[0] if rows else columns)
    if output_format == "json":
        click.echo(json.dumps(rows, indent=2, default=str))
    elif output_format == "csv":
        write_csv(sys.stdout, [columns, *(row.values() for row in rows)])
    elif rows:
        _print_table(rows, columns)
    else:
        click.echo("(no rows)")


def print_report(report: Mapping[str, Any], output_format: str) -> None:
    if output_format == "json":
        click.echo(json.dumps(report, indent=2))
    else:
        print_rows([{"name": name, "value": value} for name, value in report.items()], output_format)


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(file).writerows([_csv_cell(value) for value in row] for row in rows)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str, ensure_ascii=False)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value


def _table_cell(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={_short(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ",".join(map(_short, value))
    return f"{value:.4f}" if isinstance(value, float) else _short(value)


def _short(value: Any) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def _print_table(rows: Sequence[Mapping[str, Any]], columns: list[str]) -> None:
    """Never cut or wrapped: a shortened number or file name would mislead."""
    from rich.cells import cell_len

    lines = [[printable(_table_cell(value)) for value in line] for line in [columns, *(r.values() for r in rows)]]
    widths = [max(cell_len(line[n]) for line in lines) for n in range(len(columns))]
    numeric = [all(row[column] is None or type(row[column]) in (int, float) for row in rows) for column in columns]
    for line in [lines[0], ["-" * width for width in widths], *lines[1:]]:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True))
        click.echo("  ".join(cells).rstrip())
