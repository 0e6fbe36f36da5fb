"""`cbidr tune`."""

from pathlib import Path
from typing import Any

import click

from cbidr_sql.cli.common import format_option, print_report, with_client
from cbidr_sql.cli.names import collection_named, table_name
from cbidr_sql.cli.progress import run_job
from cbidr_sql.client import Client


@click.command("tune")
@click.argument("name")
@click.option("--add/--no-add", default=None, help="Whether to compute and try more pretrained descriptors.")
@click.option(
    "--relevance",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="For a fusion: your own judgements.",
)
@click.option("--seed", type=int)
@click.option("--undo", is_flag=True, help="Go back to the untuned settings, and drop what tune added.")
@format_option
@with_client
def command(client: Client, name: str, output_format: str, **options: Any) -> None:
    """Choose the descriptor and the weights of collection NAME from its labels, and how to tag from its concepts."""
    if options["relevance"]:
        from cbidr_sql.cli.judgements import read_judgements

        options["relevance"] = read_judgements(client, collection_named(client, name), options["relevance"])
    result = run_job(client, table_name(client, name), "tune", options)
    print_report(result, output_format)
    if output_format == "table" and not options["undo"]:
        if not result["gain"] and result.get("concept_f1_after") == result.get("concept_f1_before"):
            click.echo("Nothing was clearly better, so the plain settings stay.")
        click.echo("The gain is tune's own estimate; `cbidr evaluate` measures it. `cbidr tune --undo` goes back.")
