"""What `cbidr search` and `cbidr diagnose` share: the query's options, and the rows' files and labels."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from psycopg import sql

from cbidr_sql.cli.common import format_option, with_client
from cbidr_sql.cli.names import collection_named
from cbidr_sql.cli.query import clinical_values, json_option, upload_file
from cbidr_sql.client import Client
from cbidr_sql.sources import Source


def _listed(kind: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    def parse(_context: click.Context, _option: click.Parameter, text: str | None) -> list[Any] | None:
        try:
            return None if text is None else [kind(part) for part in text.strip("[]{}").replace(",", " ").split()]
        except ValueError as error:
            raise click.BadParameter(f"{text!r} is not a list of numbers with commas between") from error

    return parse


_OPTIONS: list[Callable[[Any], Any]] = [
    click.argument("name"),
    click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    click.option("--id", "--like-id", "like_id", type=int, help="Ask about this row instead of a file."),
    click.option("--upload", "--like-upload", "like_upload", type=int, help="Ask about an earlier upload."),
    click.option("--vector", "--like-vector", "like_vector", metavar="X,Y,...", callback=_listed(float)),
    click.option("--frame", type=click.IntRange(1), help="The frame of FILE, from 1. By default the middle one."),
    click.option("--region", help="Part of FILE: X1,Y1,X2,Y2, or X,Y,RADIUS, or a polygon, or a mask file."),
    click.option("--clinical", metavar="KEY=VALUE", multiple=True, help="An empty VALUE leaves the attribute out."),
    click.option("-k", "--k", type=int, help="How many cases. 10 by default."),
    click.option("--weights", metavar="IMAGE,CLINICAL", callback=_listed(float)),
    click.option("--descriptor", help="auto lets the meta-learner choose it, and the distance."),
    click.option("--distance"),
    click.option("--among", metavar="ID,ID,...", callback=_listed(int), help="Take only these rows."),
    click.option("--filter", metavar="JSON", callback=json_option, help='Such as {"age": {"gte": 50}}.'),
    click.option("--same-patient", is_flag=True, help="With --id, let the patient's other rows be found."),
    click.option("--relevant", metavar="ID,ID,...", callback=_listed(int), help="Move the query towards these rows."),
    click.option("--irrelevant", metavar="ID,ID,...", callback=_listed(int), help="And away from these."),
    click.option("--sheet", type=click.Path(dir_okay=False, path_type=Path), help="Draw the cases in this picture."),
    format_option,
    with_client,
]


def query_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


@dataclass(frozen=True)
class Question:
    """`arguments` are for the client's method. `subject` is the file's source or the row's id."""

    collection: Mapping[str, Any]
    arguments: dict[str, Any]
    subject: Source | int | None
    caption: str


def prepare(
    client: Client,
    name: str,
    file: Path | None,
    frame: int | None,
    region: str | None,
    clinical: tuple[str, ...],
    **query: Any,
) -> Question:
    """Uploads the file, if there is one."""
    if file is None and (frame or region):
        raise click.UsageError("--frame and --region need FILE")
    given = sum(way is not None for way in [file, query["like_id"], query["like_upload"], query["like_vector"]])
    if given > 1 or not (given or clinical or query["relevant"]):
        raise click.UsageError("give one of FILE and --id, or only --clinical values")
    collection = collection_named(client, name)
    query |= {"collection": collection["collection"], "clinical": clinical_values(client, collection, clinical)}
    subject, title = query["like_id"], "" if query["like_id"] is None else f"id {query['like_id']}"
    if file is not None:
        subject, query["like_upload"] = upload_file(client, query["collection"], file, frame, region, query["clinical"])
        title = file.name
    return Question(collection, query, subject, "\n".join([f"Query {title}", *clinical]))


def files_and_labels(client: Client, collection: Mapping[str, Any], ids: Iterable[int]) -> dict[int, dict[str, Any]]:
    """Each is None where the table has no such column, or the caller may not read it.

    A PACS's instance has no file, and goes by its UID.
    """
    table = collection["collection"]
    query = (
        "select attname from pg_attribute where attrelid = %s::regclass and attname = any(%s) "
        "and has_column_privilege(attrelid, attnum, 'select')"
    )
    candidates = ["file", "sop_instance_uid", collection["label"]]
    readable = {name for (name,) in client.connection.execute(query, [table, candidates])}
    wanted = ["file" if "file" in readable else "sop_instance_uid", collection["label"]]
    columns = [sql.Identifier(name) if name in readable else sql.NULL for name in wanted]
    lookup = sql.SQL("select {0}, {1}, {2} from {3} where {0} = any({4})").format(
        sql.Identifier(collection["key"]), *columns, sql.SQL(table), list(ids)
    )
    return {id: {"file": file, "label": label} for id, file, label in client.connection.execute(lookup)}
