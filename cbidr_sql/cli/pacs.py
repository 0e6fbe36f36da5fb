"""`cbidr pacs`."""

import os
from collections.abc import Mapping
from typing import Any

import click
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import Jsonb

from cbidr_sql.cli.common import database_option, format_option, print_rows, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.progress import wait_for_descriptors
from cbidr_sql.cli.query import note
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError

PASSWORD, TOKEN, INDEX_PASSWORD = "CBIDR_PACS_PASSWORD", "CBIDR_PACS_TOKEN", "CBIDR_PACS_INDEX_PASSWORD"


@click.group("pacs")
def command() -> None:
    """Link a collection to a PACS, and keep it in step."""


def _names(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _index(_context: click.Context, _option: click.Parameter, url: str | None) -> dict[str, Any] | None:
    try:
        index = None if url is None else conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        raise click.BadParameter("it is no PostgreSQL URL") from None  # libpq's message would quote it
    if index and index.keys() & {"password", "sslpassword"}:
        raise click.BadParameter(f"other users can see a command line; put the password in {INDEX_PASSWORD}")
    return index


def _secret(variable: str, prompt: str | None) -> str | None:
    """Taken out of the environment, so that no worker that this command starts inherits it."""
    secret = os.environ.pop(variable, None)
    if secret is None and prompt:
        if not os.isatty(0):
            raise CbidrError(f"set {variable}, or run this in a terminal to be asked for it")
        return str(click.prompt(prompt, hide_input=True, err=True, default="", show_default=False))
    return secret


@command.command("link")
@click.argument("name")
@click.option("--pacs", metavar="NAME", help="The PACS's name. By default the collection's.")
@click.option("--url", help="Register the PACS at this address: its DICOMweb root, or with --api orthanc Orthanc's.")
@click.option("--api", type=click.Choice(["dicomweb", "orthanc"]), help="How to get images.  [default: dicomweb]")
@click.option("--user", help=f"The account at the PACS. Its password is asked for, or is in {PASSWORD}.")
@click.option("--token", is_flag=True, help=f"Send a bearer token. It is asked for, or is in {TOKEN}.")
@click.option("--index", metavar="URL", callback=_index, help=f"Orthanc's database. A password is in {INDEX_PASSWORD}.")
@click.option("--index-schema", metavar="SCHEMA", help="The schema of its tables.  [default: public]")
@click.option("--view", metavar="VIEW", help="Your own view of the instances, instead of --index.")
@click.option("--where", metavar="SQL", help="Which instances to take, such as \"modality = 'CT'\".")
@click.option("--join", metavar="TABLE", help="A table or view with labels and clinical data.")
@click.option("--on", metavar="A,B", callback=_names, help="The columns that it shares with the instances.")
@click.option("--label", metavar="COLUMN")
@click.option("--clinical", metavar="A,B", callback=_names)
@click.option("--descriptor", "descriptors", multiple=True, help="By default mobilenetv2. May be repeated.")
@click.option("--no-wait", is_flag=True, help="Leave the first sync to the worker, and return.")
@format_option
@database_option
def link(name: str, pacs: str | None, no_wait: bool, output_format: str, database: str | None, **options: Any) -> None:
    """Make collection NAME of a PACS's instances, and wait until they are described.

    On a collection that is linked already, it replaces the condition and the join.
    """
    for option in ("api", "user", "token", "index", "index_schema", "view"):
        needs = "index" if option == "index_schema" else "url"
        if options[option] and not options[needs]:
            raise click.UsageError(f"--{option.replace('_', '-')} needs --{needs}.")
    password = _secret(PASSWORD, options["user"] and f"Password of {options['user']} at the PACS")
    token = _secret(TOKEN, "Token for the PACS" if options["token"] else None)
    index_password = _secret(INDEX_PASSWORD, "Password of the index" if options["index"] and os.isatty(0) else None)
    secrets = [password if options["user"] else None, token if options["token"] else None, index_password or None]

    with Client.open(database, install=True) as client:
        table = table_name(client, name)
        with client.connection.transaction():
            if options["url"]:
                _register(client, pacs or name, options, secrets)
            client.connection.execute(
                "select cbidr.link_pacs(%s, %s, condition => %s, joined => %s, join_on => %s, label => %s, "
                "clinical => %s, descriptors => %s)",
                [
                    table, pacs or name, options["where"], options["join"] and table_name(client, options["join"]),
                    options["on"], options["label"], options["clinical"], list(options["descriptors"]) or None,
                ],
            )  # fmt: skip
        client.ensure_worker()
        if not no_wait:
            _await(client, [table], output_format)


def _register(client: Client, pacs: str, options: Mapping[str, Any], secrets: list[str | None]) -> None:
    """The secrets go by COPY, since a server may log every statement with its parameters."""
    cursor = client.connection.cursor()
    cursor.execute("create temp table cbidr_secrets (password text, token text, index_password text) on commit drop")
    with cursor.copy("copy pg_temp.cbidr_secrets from stdin") as copy:
        copy.write_row(secrets)
    index = options["index"] and Jsonb(options["index"] | {"schema": options["index_schema"]})
    cursor.execute(
        "select cbidr.register_pacs(%s, %s, %s, username => %s, password => password, token => token, index => %s, "
        "index_password => index_password, instances => %s) from pg_temp.cbidr_secrets",
        [
            pacs, options["url"], options["api"] or "dicomweb", options["user"], index,
            options["view"] and table_name(client, options["view"]),
        ],
    )  # fmt: skip


@command.command("sync")
@click.argument("name", required=False)
@click.option("--quick", is_flag=True, help="Only take what is new; look for no deletions or edits.")
@format_option
@with_client
def sync(client: Client, name: str | None, quick: bool, output_format: str) -> None:
    """Bring NAME, or each linked collection of yours, in step with its PACS now, and wait until it is described."""
    owned = "select collection::text from cbidr.pacs_links where cbidr_engine.owns(collection) order by 1"
    tables = [table_name(client, name)] if name else [table for (table,) in client.connection.execute(owned)]
    if not tables:
        raise CbidrError("no collection of yours is linked to a PACS; see cbidr pacs link --help")
    for table in tables:
        client.connection.execute("select cbidr.sync_pacs(%s, quick => %s)", [table, quick])
    _await(client, tables, output_format)


def _await(client: Client, tables: list[str], output_format: str) -> None:
    """Show each collection's status. One that is held up does not keep the others from being waited for."""
    query = "select problem, doubt from cbidr_engine.links where collection = cbidr_engine.link_of(%s)"
    problems = []
    for table in tables:
        try:
            wait_for_descriptors(client, table)
        except CbidrError as error:
            problems.append(f"{table}: {error}")
            continue
        problem, doubt = client.connection.execute(query, [table]).fetchall()[0]
        if problem:
            problems.append(f"{table} is not in step, and the worker keeps trying: {problem}")
        elif doubt:
            note(f"{table}: {doubt}")
    if problems:
        raise CbidrError("; ".join(problems))
    print_rows([row for table in tables for row in client.status(table)], output_format)
