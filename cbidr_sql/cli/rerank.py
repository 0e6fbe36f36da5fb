"""`cbidr rerank`."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click

from cbidr_sql.cli.asking import files_and_labels, prepare, query_options
from cbidr_sql.cli.common import print_rows
from cbidr_sql.client import Client, Rescored

COLUMNS = ["rank", "id", "file", "label", *(field.name for field in fields(Rescored)[2:])]
CAPTION = "{rank}. {name}\nscore {score:.3f}\ncontour {contour:.3f}, detail {detail:.3f}"


@click.command("rerank")
@click.option("--alpha", type=float, help="The contour's share of the score. 0.5 by default.")
@click.option("--candidates", type=int, help="How many of the search's best to score. 30 by default.")
@click.option("--group-by", type=click.Choice(["patient", "series"]), help="Only one candidate from each.")
@query_options
def command(client: Client, sheet: Path | None, output_format: str, **given: Any) -> None:
    """Search the lung CT collection NAME by FILE or the row --id, and order the best with the pair networks."""
    if given["like_vector"] is not None:
        raise click.UsageError("the pair networks need an image: give FILE or --id, not --vector")
    question = prepare(client, **given)
    answer = client.rerank(**question.arguments)
    details = files_and_labels(client, question.collection, (row.id for row in answer))
    rows = [{column: (asdict(row) | details.get(row.id, {})).get(column) for column in COLUMNS} for row in answer]
    print_rows(rows, output_format, COLUMNS)
    if sheet:
        from cbidr_sql.cli.sheet import save_sheet

        captions = (CAPTION.format(name=row["file"] or f"id {row['id']}", **row) for row in rows)
        save_sheet(sheet, client, question, dict(zip((row.id for row in answer), captions, strict=True)))
