"""`cbidr retry`."""

import click

from cbidr_sql.cli.common import format_option, print_rows, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.progress import wait_for_descriptors
from cbidr_sql.client import Client


@click.command("retry")
@click.argument("name", required=False)
@format_option
@with_client
def command(client: Client, name: str | None, output_format: str) -> None:
    """Describe the failed rows of NAME, or of every collection, again; then show the status."""
    name = name and table_name(client, name)
    for collection in [name] if name else [row["collection"] for row in client.collections()]:
        client.wait(collection, client.submit(collection, "retry"))
        wait_for_descriptors(client, collection)
    print_rows(client.status(name), output_format)
