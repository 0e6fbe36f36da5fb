"""`cbidr status`."""

import click

from cbidr_sql.cli.common import format_option, print_rows, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.client import Client


@click.command("status")
@click.argument("name", required=False)
@click.option("--failures", is_flag=True, help="List the rows that could not be described, with their causes.")
@format_option
@with_client
def command(client: Client, name: str | None, failures: bool, output_format: str) -> None:
    """Show how far collection NAME, or each collection, is described."""
    view = client.failures if failures else client.status
    print_rows(view(name and table_name(client, name)), output_format)
