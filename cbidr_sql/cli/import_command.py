"""`cbidr import`."""

import json
import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from cbidr_sql.cli import printable
from cbidr_sql.cli.common import format_option, print_rows, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.progress import progress_bar, wait_for_descriptors
from cbidr_sql.client import Client
from cbidr_sql.importing.attaching import settings
from cbidr_sql.importing.loading import Loaded, load
from cbidr_sql.importing.options import Options
from cbidr_sql.importing.plan import PARENT_FOLDER
from cbidr_sql.importing.report import Finding, Report
from cbidr_sql.importing.summary import summarise
from cbidr_sql.importing.tables.columns import KINDS, Conventions
from cbidr_sql.importing.tables.readings import COMMA, DAY_FIRST, MONTH_FIRST, POINT
from cbidr_sql.sources.roots import allow

SHOWN = 10  # items of each list, without --verbose
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER_OR_ZIP = click.Path(exists=True, path_type=Path)


def _names(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


def _pattern(_context: click.Context, _option: click.Parameter, text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise click.BadParameter(f"{text!r} is not a regular expression: {error}") from error


def _kinds(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    kinds = {column: kind for column, _, kind in (pair.rpartition("=") for pair in pairs)}
    if "" in kinds or not set(kinds.values()) <= set(KINDS):
        raise click.BadParameter(f"write COLUMN={'|'.join(KINDS)}")
    return kinds


@click.command("import")
@click.argument("name")
@click.argument("folder", type=_FOLDER_OR_ZIP)
@click.option("--table", type=_FILE, help="A CSV, TSV or xlsx file, a concept file or MIAS's Info.txt.")
@click.option("--file-column", metavar="C", help="The column that names the image, if several could.")
@click.option("--file-pattern", metavar="REGEX", callback=_pattern, help="The part of a file's name that it gives.")
@click.option("--label", metavar="C", help="The column of the diagnosis.")
@click.option("--label-from-folder", is_flag=True, help="The label is the name of the image's folder.")
@click.option("--label-pattern", metavar="REGEX", callback=_pattern, help="Take the label from the file name.")
@click.option("--patient", metavar="C", help="The column that says whose image it is.")
@click.option("--patient-pattern", metavar="REGEX", callback=_pattern, help="Take it from the file name.")
@click.option("--clinical", metavar="A,B", multiple=True, callback=_names, help="Columns to compare cases by.")
@click.option(
    "--region", metavar="C", multiple=True, callback=_names,
    help="A column of masks or shapes; or columns X,Y,RADIUS or X1,Y1,X2,Y2.",
)  # fmt: skip
@click.option("--masks", type=_FOLDER_OR_ZIP, help="Where the masks are, if not in or beside FOLDER.")
@click.option("--concepts", metavar="A,B", multiple=True, callback=_names, help="Columns of concepts to tag with.")
@click.option("--no-concept", metavar="TEXT", multiple=True, help="A value that means no tag, such as 'No Finding'.")
@click.option("--vocabulary", type=_FILE, help="A table of each concept's name and semantic type.")
@click.option("--preset", metavar="NAME", help="Descriptors and settings: mammogram, mammogram-paper or lung-ct.")
@click.option("--descriptor", "descriptors", metavar="D", multiple=True, help="A descriptor to compute.")
@click.option("--link", is_flag=True, help="Store each file's path, not its bytes.")
@click.option("--listed-only", is_flag=True, help="Leave out images that have no row in the table.")
@click.option("--overwrite", is_flag=True, help="Replace images of the same name from another folder.")
@click.option("--sheet", help="The workbook's sheet, if several could be the table.")
@click.option("--encoding", help="The table's encoding, if it is misread.")
@click.option("--unknown", metavar="TEXT", multiple=True, help="One more spelling of unknown, such as 999.")
@click.option("--decimal", type=click.Choice([POINT, COMMA]), help="How to read 1,234 and 1.234.")
@click.option("--dates", type=click.Choice([DAY_FIRST, MONTH_FIRST]), help="How to read 01/02/2024.")
@click.option("--type", "kinds", metavar="C=KIND", multiple=True, callback=_kinds, help=", ".join(KINDS))
@click.option("--verbose", is_flag=True, help="List every file and row that is set aside, on stderr.")
@format_option
@with_client
def command(
    client: Client, name: str, descriptors: tuple[str, ...], verbose: bool, output_format: str, **given: Any
) -> None:
    """Make collection NAME from the images in FOLDER (or a zip), or bring it up to date."""
    options = _options(given)
    typed_name, name = name, table_name(client, name)
    if options.link and options.folder.is_dir():  # first: a running worker reads new rows at once
        allow(options.folder)
    with progress_bar() as bar:

        def stage(description: str, total: int | None) -> Callable[[], None]:
            for task in bar.task_ids:
                bar.remove_task(task)
            return partial(bar.advance, bar.add_task(description, total=total))

        def tell(finding: Finding, item: str) -> None:
            bar.console.out(printable(f"{finding.value}: {item}"), highlight=False)

        loaded = load(client, name, options, report=Report(tell if verbose else None), stage=stage)
    _attach(client, name, loaded, list(descriptors), options.preset)
    if slow := loaded.report.counts[Finding.SLOW_LINK]:  # the summary would say so only after the wait
        click.echo(f"Note: {Finding.SLOW_LINK.value}: {slow:,}", err=True)
    wait_for_descriptors(client, name)
    for failure in client.failures(name):
        query = "select file from {table} where id = $1"
        for (file,) in loaded.target.run(query, failure["id"]):
            item = f"{file} (id {failure['id']}, {failure['descriptor']}): {failure['cause']}"
            loaded.report.note(Finding.NOT_DESCRIBED, item)
    attached = settings(client, name)
    _print(summarise(loaded, attached), output_format)
    if attached["label"]:
        advice = f"To choose the search settings that suit these labels, run: cbidr tune {shlex.quote(typed_name)}"
        click.echo(printable(advice), err=output_format != "table")


def _attach(client: Client, name: str, loaded: Loaded, descriptors: list[str], preset: str | None) -> None:
    client.ensure_worker()  # it registers the plug-ins
    with client.connection.transaction():
        # An empty list, unlike None, keeps the default descriptor away.
        client.attach(name, **loaded.roles, descriptors=descriptors if preset else descriptors or None)
        if preset:
            client.apply_preset(name, preset)
        if loaded.vocabulary:
            client.set_vocabulary(name, loaded.vocabulary)


def _options(given: dict[str, Any]) -> Options:
    from_folder = given.pop("label_from_folder")
    if sum(map(bool, [given["label"], given["label_pattern"], from_folder])) > 1:
        raise click.UsageError("give only one of --label, --label-pattern and --label-from-folder")
    if given["patient"] and given["patient_pattern"]:
        raise click.UsageError("give only one of --patient and --patient-pattern")
    if given["masks"] and not given["region"]:
        raise click.UsageError("--masks needs --region")
    if from_folder:
        given["label_pattern"] = PARENT_FOLDER
    conventions = Conventions(given.pop("unknown"), given.pop("decimal"), given.pop("dates"))
    return Options(conventions=conventions, **given)


def _print(summary: dict[str, Any], output_format: str) -> None:
    if output_format == "json":
        click.echo(json.dumps(summary, indent=2))
        return
    print_rows(summary["columns"], output_format)
    lines = [
        "{collection} has {rows:,} rows: {added:,} added, {updated:,} updated, {unchanged:,} unchanged, "
        "{removed:,} removed.".format_map(summary)
    ]
    for key, found in summary["findings"].items():
        heading = Finding[key.upper()].value
        lines.append(f"{heading[0].upper()}{heading[1:]}: {found['count']:,}")
        lines += [f"  {item}" for item in found["items"][:SHOWN]]
        if found["count"] > SHOWN:
            lines.append(f"  and {found['count'] - SHOWN:,} more (--verbose lists all)")
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    for line in lines:
        click.echo(printable(line), err=output_format == "csv")
