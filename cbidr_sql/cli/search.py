"""`cbidr search`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click
from psycopg import sql

from cbidr_sql.cli.common import format_option, print_rows, with_client
from cbidr_sql.cli.names import table_name
from cbidr_sql.cli.query import clinical_values, json_option, read_source
from cbidr_sql.client import Client, Match

COLUMNS = ["rank", "id", "file", "label", *(field.name for field in fields(Match)[2:])]
SAME_IN_EVERY_ROW = ("descriptor", "descriptor_version", "distance", "weights")


def _listed(kind: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    def parse(_context: click.Context, _option: click.Parameter, text: str | None) -> list[Any] | None:
        try:
            return None if text is None else [kind(part) for part in text.strip("[]{}").replace(",", " ").split()]
        except ValueError as error:
            raise click.BadParameter(f"{text!r} is not a list of numbers with commas between") from error

    return parse


@click.command("search")
@click.argument("name")
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--id", "--like-id", "like_id", type=int, help="Search by this row instead of a file.")
@click.option("--upload", "--like-upload", "like_upload", type=int, help="Search by an earlier upload.")
@click.option("--vector", "--like-vector", "like_vector", metavar="X,Y,...", callback=_listed(float))
@click.option("--frame", type=click.IntRange(1), help="The frame of FILE, from 1. By default the middle one.")
@click.option("--region", help="Part of FILE: X1,Y1,X2,Y2, or X,Y,RADIUS, or a polygon, or a mask file.")
@click.option("--clinical", metavar="KEY=VALUE", multiple=True, help="An empty VALUE leaves the attribute out.")
@click.option("-k", "--k", type=int, help="How many cases. 10 by default.")
@click.option("--weights", metavar="IMAGE,CLINICAL", callback=_listed(float))
@click.option("--descriptor")
@click.option("--distance")
@click.option("--among", metavar="ID,ID,...", callback=_listed(int), help="Return only these rows.")
@click.option("--filter", metavar="JSON", callback=json_option, help='Such as {"age": {"gte": 50}}.')
@click.option("--group-by", type=click.Choice(["patient", "series"]), help="Only the best row of each.")
@click.option("--same-patient", is_flag=True, help="With --id, let the patient's other rows be found.")
@click.option("--exact/--no-exact", default=True)
@click.option("--sheet", type=click.Path(dir_okay=False, path_type=Path), help="Draw the results in this picture.")
@format_option
@with_client
def command(
    client: Client,
    name: str,
    file: Path | None,
    frame: int | None,
    region: str | None,
    clinical: tuple[str, ...],
    sheet: Path | None,
    output_format: str,
    **query: Any,
) -> None:
    """Rank the cases of collection NAME by their likeness to FILE, or to the row --id."""
    if file is None and (frame or region):
        raise click.UsageError("--frame and --region need FILE")
    ways = [file, query["like_id"], query["like_upload"], query["like_vector"]]
    if sum(way is not None for way in ways) > 1 or (all(way is None for way in ways) and not clinical):
        raise click.UsageError("give one of FILE and --id, or only --clinical values")
    name = table_name(client, name)
    client.connection.execute("select cbidr_engine.collection_of(%s)", [name])  # raises if it is none
    collection = client.collections(name)[0]
    values = clinical_values(client, collection, clinical)
    source = None
    if file is not None:
        source = read_source(file, frame, region)
        assert isinstance(source.image, bytes)
        query["like_upload"] = client.upload(
            name, source.image, clinical=values, frame=source.frame, region=source.region
        )

    rows = _with_file_and_label(client, collection, client.search(name, clinical=values, **query))
    if output_format == "table" and rows:
        print_rows([{key: row[key] for key in row if key not in SAME_IN_EVERY_ROW} for row in rows], "table")
        click.echo(
            "({descriptor} version {descriptor_version}, {distance}; weights {0:g} image, {1:g} clinical)".format(
                *rows[0]["weights"], **rows[0]
            )
        )
    else:
        print_rows(rows, output_format, COLUMNS)
    if sheet:
        from cbidr_sql.cli.sheet import save_sheet

        title = file.name if file else "" if query["like_id"] is None else f"id {query['like_id']}"
        caption = "\n".join([f"Query {title}", *clinical])
        save_sheet(sheet, client, collection, source or query["like_id"], caption, rows)


def _with_file_and_label(
    client: Client, collection: Mapping[str, Any], matches: Sequence[Match]
) -> list[dict[str, Any]]:
    """Each is None where the table has no such column, or the caller may not read it."""
    table = collection["collection"]
    query = (
        "select attname from pg_attribute where attrelid = %s::regclass and attname = any(%s) "
        "and has_column_privilege(attrelid, attnum, 'select')"
    )
    wanted = ["file", collection["label"]]
    readable = {name for (name,) in client.connection.execute(query, [table, wanted])}
    columns = [sql.Identifier(name) if name in readable else sql.NULL for name in wanted]
    lookup = sql.SQL("select {0}, {1}, {2} from {3} where {0} = any({4})").format(
        sql.Identifier(collection["key"]), *columns, sql.SQL(table), [match.id for match in matches]
    )
    found = {id: {"file": file, "label": label} for id, file, label in client.connection.execute(lookup)}
    rows = (asdict(match) | found.get(match.id, {}) for match in matches)
    return [{column: row.get(column) for column in COLUMNS} for row in rows]
