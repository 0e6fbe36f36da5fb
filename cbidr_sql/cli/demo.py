"""`cbidr demo`."""

import shlex
import sys

import click

from cbidr_sql import drawn_cases
from cbidr_sql.cli import cbidr
from cbidr_sql.cli.common import with_client
from cbidr_sql.client import Client
from cbidr_sql.home import home

NAME = "demo"


@click.command("demo")
@with_client
def command(client: Client) -> None:
    """Import a small collection of drawn images, search it and show the result."""
    folder = home() / "demo"
    drawn_cases.write(folder)
    click.echo("The demo's images and clinical data are made up by cbidr. They show no patient.")
    steps = [
        ["import", NAME, f"{folder}/images", "--table", f"{folder}/cases.csv",
         "--label", "Finding", "--clinical", "Age,Smoker"],
        ["search", NAME, f"{folder}/query.png", "--clinical", "age=64", "--clinical", "smoker=yes",
         "-k", "5", "--sheet", f"{folder}/hits.png"],
    ]  # fmt: skip
    for arguments in steps:
        click.secho(f"\n$ cbidr {shlex.join(arguments)}", bold=True)
        cbidr.main([f"--database={client.url}", *arguments], "cbidr", standalone_mode=False)
    click.echo(f"\nThe query is a spiculated mass. See it beside these cases in {folder}/hits.png")
    click.echo(f"""Now in SQL:  cbidr psql -c "select * from cbidr.search('{NAME}', like_id => 2)\"""")
    click.echo(f"In a browser:  cbidr serve, and drop {folder}/query.png on the page")
    if sys.stdin.isatty() and sys.stdout.isatty() and click.confirm("Start the viewer now?", default=True):
        cbidr.main([f"--database={client.url}", "serve", "--port=0"], "cbidr", standalone_mode=False)
