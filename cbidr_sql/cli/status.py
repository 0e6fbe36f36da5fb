"""`cbidr status`."""

from collections.abc import Iterator
from typing import Any

import click

from cbidr_sql.cli import printable
from cbidr_sql.cli.common import format_option, print_rows, with_client
from cbidr_sql.cli.names import collection_named, table_name
from cbidr_sql.client import Client

UNHEALTHY = 3  # 1 is an error, and 2 a wrong option
_LIMIT = click.FloatRange(0)


@click.command("status", context_settings={"show_default": True})
@click.argument("name", required=False)
@click.option("--failures", is_flag=True, help="List the rows that could not be described, with their causes.")
@click.option("--check", is_flag=True, help=f"For monitoring: say what is amiss, and then exit with {UNHEALTHY}.")
@click.option("--max-age", type=_LIMIT, default=900, metavar="SECONDS", help="The oldest backlog that --check accepts.")
@click.option("--max-failed", type=_LIMIT, default=0, metavar="ROWS", help="The most failed rows that --check accepts.")
@format_option
@with_client
def command(
    client: Client, name: str | None, failures: bool, check: bool, max_age: float, max_failed: float, output_format: str
) -> None:
    """Show how far collection NAME, or each collection, is described."""
    name = name and table_name(client, name)
    rows = client.status(name) if check or not failures else []
    if check and name and not rows:
        collection_named(client, name)  # a table that is no collection must not pass for a healthy one
    print_rows(client.failures(name) if failures else rows, output_format)
    if check and (found := [*_on_the_server(client, name), *_in_collections(rows, max_age, max_failed)]):
        for trouble in dict.fromkeys(found):
            click.echo(printable(trouble), err=True)
        click.get_current_context().exit(UNHEALTHY)


def _on_the_server(client: Client, name: str | None) -> Iterator[str]:
    query = """
        select 'no worker is running' where cbidr_engine.live_workers() = '{}' and not pg_is_in_recovery()
        union all
        select collection || ': ' || problem from cbidr.pacs_links
        where problem is not null and collection = coalesce(%s::regclass, collection)"""
    return (trouble for (trouble,) in client.connection.execute(query, [name]))


def _in_collections(rows: list[dict[str, Any]], max_age: float, max_failed: float) -> Iterator[str]:
    for row in rows:
        collection = row["collection"]
        if row["problem"]:
            yield f"{collection}: {row['problem']}"
        if (row["backlog_seconds"] or 0) > max_age:
            yield f"{collection}: the backlog is {row['backlog_seconds']} seconds old"
        if (row["failed"] or 0) > max_failed:
            yield f"{collection}: {row['failed']} rows failed for {row['descriptor']}"
