"""`cbidr steps`."""

import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import click
from PIL.Image import Image

from cbidr_sql.cli.common import database_option, format_option, print_report
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.query import note, read_source
from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.sources import Source, open_source, roots
from cbidr_sql.sources.rows import read_row

FINDERS = ("convergence", "otsu")


@click.command("steps")
@click.argument("words", metavar="FILE | NAME FILE | NAME --id N", nargs=-1)
@click.option("--id", "id", type=int, help="Draw this row of collection NAME.")
@click.option("--frame", type=click.IntRange(1), help="The frame of FILE, from 1. By default the middle one.")
@click.option("--region", help="The lesion in FILE: X,Y,RADIUS, or a box, a polygon or a mask file.")
@click.option("--finder", type=click.Choice(FINDERS), help="By default the collection's, or else convergence.")
@click.option("--sheet", type=click.Path(dir_okay=False, path_type=Path), default="steps.png", show_default=True)
@format_option
@database_option
def command(
    words: tuple[str, ...],
    id: int | None,
    frame: int | None,
    region: str | None,
    finder: str | None,
    sheet: Path,
    output_format: str,
    database: str | None,
) -> None:
    """Draw each step of a mammogram's preparation on one sheet, and tell what it found.

    With a collection, the breast is registered to its standard contour.
    """
    if len(words) not in ((1, 2) if id is None else (1,)):
        raise click.UsageError("give FILE, or NAME FILE, or NAME --id N")
    if id is not None and (frame or region):
        raise click.UsageError("--frame and --region need FILE")
    source, title = None, f"id {id}"
    if id is None:
        file = Path(words[-1])
        if not file.is_file():
            raise click.UsageError(f"there is no file {str(file)!r}; for a row of a collection, give --id")
        source, title = read_source(file, frame, region), file.name
    own_finder, model = None, None
    if id is not None or len(words) == 2:
        with Client.open(database) as client:
            table = table_name(client, words[0])
            own_finder, model = _location(client, table)
            source = source if id is None else _row(client, table, id)
    assert source is not None

    picture, found = _draw(open_source(source, roots.allowed()), finder or own_finder or FINDERS[0], model, title)
    try:
        picture.save(sheet)
    except ValueError as error:
        raise click.BadParameter(f"{error}; end the name in .png", param_hint="--sheet") from error
    print_report(found | {"sheet": str(sheet)}, output_format)


def _location(client: Client, table: str) -> tuple[str | None, bytes | None]:
    """The finder and the model of the collection's location descriptor."""
    query = """
        select e.options->>'finder', m.tensors
        from cbidr_engine.location_descriptor(cbidr_engine.collection_of(%s)) d
        left join cbidr_engine.extractors e on e.name = d.extractor
        left join cbidr_engine.models m on m.descriptor = d.id and m.kind = 'extractor'"""
    finder, model = client.connection.execute(query, [table]).fetchall()[0]
    if model is None:
        note(f"{table} has no standard contour that you may read; the descriptor mammogram_location fits one.")
    return finder, model


def _row(client: Client, table: str, id: int) -> Source:
    query = "select cbidr_engine.source_sql(cbidr_engine.collection_of(%s))"
    source = read_row(client.connection, client.connection.execute(query, [table]).fetchall()[0][0], id)
    if source is None:
        raise CbidrError(f"{table} has no row {id} with an image")
    return source


def _draw(*arguments: Any) -> tuple[Image, dict[str, Any]]:
    """The preparation is the worker's code, which the client does not import."""
    program = [sys.executable, "-P", "-m", "extractor_worker.extractors.mammogram.sheet"]
    result = subprocess.run(program, input=pickle.dumps(arguments), capture_output=True)
    if result.returncode != 0:
        cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CbidrError(f"the steps could not be drawn: {cause}")
    drawn: tuple[Image, dict[str, Any]] = pickle.loads(result.stdout)
    return drawn
