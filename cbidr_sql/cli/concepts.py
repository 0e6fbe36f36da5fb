"""`cbidr concepts`."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click

from cbidr_sql.cli.asking import Question, files_and_labels, prepare, query_options
from cbidr_sql.cli.common import print_rows
from cbidr_sql.cli.query import note
from cbidr_sql.client import Client, Tag

COLUMNS = [field.name for field in fields(Tag)]
LISTED_FOR_EACH_TAG = 5


@click.command("concepts")
@click.option("--method", type=click.Choice(["nearest", "vote", "classifier", "blend"]), help="vote, unless tuned.")
@click.option("--threshold", type=float, help="Give the tags that score this much. By default the expected F1 decides.")
@click.option("--classifier", metavar="DESCRIPTOR", help="By default the tuned one, or the last that was trained.")
@click.option("--blend", type=float, metavar="SHARE", help="The classifier's share in a blend.")
@query_options
def command(client: Client, output_format: str, **given: Any) -> None:
    """Tag FILE, or the row --id, with concepts, and name the cases that each came from.

    If FILE is a folder, print a line for each of its images, in ImageCLEF's run format: NAME|CONCEPT;CONCEPT.
    No image joins the collection.
    """
    if given["file"] and given["file"].is_dir():
        from cbidr_sql.cli.concept_runs import tag_folder

        return tag_folder(client, output_format, given)
    if not any(given[key] is not None for key in ("file", "like_id", "like_upload", "like_vector", "relevant")):
        raise click.UsageError("give one of FILE, a folder and --id")
    sheet = given.pop("sheet")
    question = prepare(client, clinical=(), **given)
    tags = client.concepts(**{key: value for key, value in question.arguments.items() if key != "clinical"})
    rows = [asdict(tag) for tag in tags]
    if output_format == "table":
        shown = ["concept", *["name"] * any(tag.name for tag in tags), "score"]
        rows = [
            {key: row[key] for key in shown} | {"cases": len(row["ids"]), "ids": row["ids"][:LISTED_FOR_EACH_TAG]}
            for row in rows
        ]
    print_rows(rows, output_format, COLUMNS)
    if not tags and given["threshold"] is None:
        note("no tag is likely enough; --threshold 0 lists every candidate.")
    if tags and tags[0].trained_on:
        note("a model was trained on this case or its patient, so its own concepts weigh in.")
    if sheet:
        _draw(sheet, client, question, tags)


def _adapt_shared_options() -> None:
    """Tagging looks at the image alone, and takes a folder too."""
    shared = {parameter.name: parameter for parameter in command.params}
    command.params = [parameter for name, parameter in shared.items() if name not in ("clinical", "weights")]
    shared["file"].type = click.Path(exists=True, path_type=Path)
    assert isinstance(shared["k"], click.Option)
    shared["k"].help = "How many cases vote. 30, unless tuned."


_adapt_shared_options()


def _draw(sheet: Path, client: Client, question: Question, tags: Sequence[Tag]) -> None:
    from cbidr_sql.cli.sheet import save_sheet

    drawn = dict.fromkeys(id for tag in tags for id in tag.ids[:LISTED_FOR_EACH_TAG])
    details = files_and_labels(client, question.collection, drawn)
    captions = {
        id: "\n".join(
            [details.get(id, {}).get("file") or f"id {id}", *(t.name or t.concept for t in tags if id in t.ids)]
        )
        for id in drawn
    }
    save_sheet(sheet, client, question, captions)
