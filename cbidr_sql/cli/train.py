"""`cbidr train`."""

from typing import Any

import click

from cbidr_sql.cli.common import format_option, print_report, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.progress import run_job
from cbidr_sql.client import Client


@click.command("train")
@click.argument("name")
@click.argument("method")
@click.option("--as", "called", metavar="DESCRIPTOR", help="The new descriptor's name. By default the method's.")
@click.option("--seed", type=int)
@click.option(
    "--input", "inputs", metavar="D", multiple=True, help="probe: a descriptor to learn from. By default all."
)
@click.option("--backbone", help="margin: mobilenetv2 (the default), densenet121 or resnet50.")
@click.option("--patches", metavar="COLLECTION", help="margin: labelled patches for the first stage, instead of crops.")
@click.option("--patch-epochs", type=int, help="margin: of the first stage. 50 by default; 0 skips it.")
@click.option("--epochs", type=int, help="margin: on whole images. 50 by default.")
@click.option("--batch-size", type=int, help="margin: 32 by default.")
@click.option("--learning-rate", type=float, help="margin: 0.0001 by default.")
@click.option("--weight-decay", type=float, help="margin: 0.0004 by default.")
@click.option("--holdout", type=float, help="margin: the share of patients kept for calibration. 1/6 by default.")
@format_option
@with_client
def command(
    client: Client,
    name: str,
    called: str | None,
    inputs: tuple[str, ...],
    patches: str | None,
    output_format: str,
    **options: Any,
) -> None:
    """Train a descriptor on the labels of collection NAME.

    METHOD is probe (seconds to minutes, on the stored descriptors) or margin (fine-tunes a network).
    """
    options |= {"as": called, "inputs": inputs or None, "patches": patches and table_name(client, patches)}
    print_report(run_job(client, table_name(client, name), "train", options), output_format)
