"""`cbidr check`."""

import click

from cbidr_sql.cli.common import format_option, print_rows, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.progress import run_job
from cbidr_sql.cli.status import UNHEALTHY
from cbidr_sql.client import Client

MOST_ROWS = 2**31 - 1
COLUMNS = ("descriptor", "version", "finding", "count", "examples")


@click.command("check")
@click.argument("name", required=False)
@click.option("--rebuild", is_flag=True, help="Describe the wrong rows again, and build the indexes anew.")
@click.option(
    "--sample",
    type=click.IntRange(0, MOST_ROWS),
    metavar="ROWS",
    help="How many vectors of each descriptor to compute again and compare. By default 100.",
)
@click.option("--all", "everything", is_flag=True, help="Compute every vector again.")
@format_option
@with_client
def command(
    client: Client, name: str | None, rebuild: bool, sample: int | None, everything: bool, output_format: str
) -> None:
    """Verify what cbidr has derived from collection NAME, or from each collection.

    The exit status is 3 if something is wrong and was not rebuilt.
    """
    names = [table_name(client, name)] if name else [row["collection"] for row in client.collections()]
    options = {"rebuild": rebuild, "sample": MOST_ROWS if everything else sample}
    results = {collection: run_job(client, collection, "check", options) for collection in names}
    rows = [
        {"collection": collection, **{column: line[column] for column in COLUMNS}}
        for collection, result in results.items()
        for line in result["lines"]
    ]
    print_rows(rows, output_format, ["collection", *COLUMNS])
    if not all(result["mendable"] for result in results.values()):
        others = "has mended" if rebuild else "mends"
        click.echo(
            "The rows that can no longer be described keep their vectors. Restore their images, or the worker's "
            f"access to them. --rebuild {others} any other fault.",
            err=True,
        )
        click.get_current_context().exit(UNHEALTHY)
    if not all(result["sound"] for result in results.values()):
        click.echo("These faults have been mended." if rebuild else "Run it with --rebuild to mend these.", err=True)
        click.get_current_context().exit(0 if rebuild else UNHEALTHY)
