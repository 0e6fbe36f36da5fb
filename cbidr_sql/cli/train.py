"""`cbidr train`."""

import json
from collections.abc import Sequence
from typing import Any

import click

from cbidr_sql.cli.common import format_option, print_report, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.progress import run_job
from cbidr_sql.client import Client


@click.command("train", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("method")
@click.argument("further", metavar="[--OPTION VALUE]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--as", "called", metavar="DESCRIPTOR", help="The new descriptor's name. By default the method's.")
@click.option("--seed", type=int)
@click.option("--epochs", type=int)
@click.option(
    "--input", "inputs", metavar="D", multiple=True, help="probe, head: a descriptor to learn from. By default all."
)
@click.option("--patches", metavar="COLLECTION", help="margin: labelled patches for the first stage, instead of crops.")
@format_option
@with_client
def command(
    client: Client,
    name: str,
    further: tuple[str, ...],
    called: str | None,
    inputs: tuple[str, ...],
    patches: str | None,
    output_format: str,
    **options: Any,
) -> None:
    """Train a descriptor on collection NAME.

    METHOD is probe (seconds to minutes, on the stored descriptors) or margin (fine-tunes a network), which learn from
    the labels; multilabel, for concepts; cnn, sae or dbn, for mammograms; or wssln, for lung CT. Each has further
    options, such as --batch-size 16. The manual lists them, and so does the error for an unknown one.
    """
    options |= {"as": called, "inputs": inputs or None, "patches": patches and table_name(client, patches)}
    print_report(run_job(client, table_name(client, name), "train", _method_options(further) | options), output_format)


def _method_options(words: Sequence[str]) -> dict[str, Any]:
    """The database knows each method's options, and checks them. One without a value is true."""
    options: dict[str, Any] = {}
    key = None
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word[2:].partition("=")
            options[flag.replace("-", "_")] = _value(value) if equals else True
            key = None if equals else flag.replace("-", "_")
        elif key:
            options[key], key = _value(word), None
        else:
            raise click.UsageError(f"{word!r} belongs to no option")
    return options


def _value(text: str) -> Any:
    try:
        return json.loads(text.replace(".", "0.", 1) if text.startswith(".") else text, parse_constant=str)
    except ValueError:
        return text
