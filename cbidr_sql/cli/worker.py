"""`cbidr worker`. This process becomes the worker, whose options are in extractor_worker/__main__.py."""

import os

import click

from cbidr_sql.client.startup import WORKER_COMMAND
from cbidr_sql.database import URL_VARIABLE


@click.command("worker", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_obj
def command(database: str | None, arguments: tuple[str, ...]) -> None:
    if database:
        os.environ[URL_VARIABLE] = database
    os.execv(WORKER_COMMAND[0], [*WORKER_COMMAND, *arguments])
