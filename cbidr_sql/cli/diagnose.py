"""`cbidr diagnose`."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click

from cbidr_sql.cli.asking import files_and_labels, prepare, query_options
from cbidr_sql.cli.common import print_rows
from cbidr_sql.cli.query import note
from cbidr_sql.client import Client, Diagnosis

DRAWN_FOR_EACH_LABEL = 5


@click.command("diagnose")
@query_options
def command(client: Client, sheet: Path | None, output_format: str, **given: Any) -> None:
    """Give each label's probability for FILE, or for the row --id, with the cases that support it."""
    question = prepare(client, **given)
    found = client.diagnose(**question.arguments)
    rows = [asdict(row) for row in found]
    if output_format == "table":
        rows = [{key: row[key] for key in ("label", "probability", "ids")} for row in rows]
    print_rows(rows, output_format, [field.name for field in fields(Diagnosis)])
    if found and found[0].certainty is not None and output_format == "table":
        note("auto chose {descriptor} and {distance}, with certainty {certainty:.0%}.".format_map(asdict(found[0])))
    if found and not found[0].calibrated:
        note("these probabilities are not calibrated for this query; docs/learning.md says when they are.")
    if found and found[0].trained_on:
        note("the descriptor was trained on this case or its patient, so its label weighs in.")
    if sheet:
        from cbidr_sql.cli.sheet import save_sheet

        drawn = {id: row for row in found for id in row.ids[:DRAWN_FOR_EACH_LABEL]}
        details = files_and_labels(client, question.collection, drawn)
        names = {id: details.get(id, {}).get("file") or f"id {id}" for id in drawn}
        save_sheet(
            sheet,
            client,
            question,
            {id: f"{row.label} {row.probability:.0%}\n{names[id]}" for id, row in drawn.items()},
        )
