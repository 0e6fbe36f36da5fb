"""`cbidr search`."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click

from cbidr_sql.cli import printable
from cbidr_sql.cli.asking import files_and_labels, prepare, query_options
from cbidr_sql.cli.common import print_rows
from cbidr_sql.client import Client, Match

COLUMNS = ["rank", "id", "file", "label", *(field.name for field in fields(Match)[2:])]
SAME_IN_EVERY_ROW = ("descriptor", "descriptor_version", "distance", "weights")
FOOTER = "({descriptor}{version}, {distance}; weights {0:g} image, {1:g} clinical)"


@click.command("search")
@click.option("--group-by", type=click.Choice(["patient", "series"]), help="Only the best row of each.")
@click.option("--exact/--no-exact", default=True, help="--no-exact is quicker for many rows, and may miss a case.")
@query_options
def command(client: Client, sheet: Path | None, output_format: str, **given: Any) -> None:
    """Rank the cases of collection NAME by their likeness to FILE, or to the row --id."""
    question = prepare(client, **given)
    matches = client.search(**question.arguments)
    details = files_and_labels(client, question.collection, (match.id for match in matches))
    merged = (asdict(match) | details.get(match.id, {}) for match in matches)
    rows: list[dict[str, Any]] = [{column: row.get(column) for column in COLUMNS} for row in merged]
    if output_format == "table" and rows:
        print_rows([{key: row[key] for key in row if key not in SAME_IN_EVERY_ROW} for row in rows], "table")
        if rows[0]["image_distance"] is not None:
            version = f" version {rows[0]['descriptor_version']}" if rows[0]["descriptor_version"] else ""
            click.echo(printable(FOOTER.format(*rows[0]["weights"], version=version, **rows[0])))
    else:
        print_rows(rows, output_format, COLUMNS)
    if sheet:
        from cbidr_sql.cli.sheet import save_sheet

        save_sheet(sheet, client, question, {row["id"]: _caption(row) for row in rows})


def _caption(row: Mapping[str, Any]) -> str:
    image = "" if row["image_distance"] is None else f"image {row['image_distance']:.3f}, "
    title = f"{row['rank']}. {'' if row['label'] is None else row['label']}"
    name = row["file"] or f"id {row['id']}"
    return f"{title}\n{name}\nscore {row['score']:.3f}\n{image}clinical {row['clinical_distance']:.2f}"
