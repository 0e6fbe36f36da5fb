"""What people record: marks on results, annotations and readings."""

from typing import Any, Literal

from fastapi import APIRouter
from psycopg.types.json import Jsonb
from pydantic import BaseModel

from cbidr_sql.viewer.api.context import Collection
from cbidr_sql.viewer.table import fetch

router = APIRouter()
_ABOUT = """
    select to_jsonb(x) - 'sha256' || jsonb_build_object('own', author = current_user) as note
    from cbidr_engine.noted(%s, %s::bigint, %s::bigint) n, cbidr.{} x
    where x.collection = %s::regclass and (x.id = n.id or x.id is null and x.sha256 = n.sha256) order by made"""


class Mark(BaseModel):
    id: int
    relevant: bool | None


class Marks(BaseModel):
    relevant: list[int]
    irrelevant: list[int]


class Annotation(BaseModel):
    region: str
    text: str | None = None
    frame: int | None = None
    signature: str | None = None


class Reading(BaseModel):
    diagnosis: str | None = None
    findings: dict[str, str] = {}
    signature: str | None = None


class Notes(BaseModel):
    """Rows of the views of these names, each with `own`."""

    annotations: list[dict[str, Any]]
    readings: list[dict[str, Any]]


@router.get("/marks")
def marks(table: Collection, id: int | None = None, upload: int | None = None) -> Marks:
    """The caller's marks for the query, which is case `id` or an upload."""
    yes, no = (table.client.marked(table.name, side, like_id=id, like_upload=upload) for side in (True, False))
    return Marks(relevant=yes, irrelevant=no)


@router.put("/marks")
def mark(table: Collection, mark: Mark, id: int | None = None, upload: int | None = None) -> Marks:
    """Null removes the mark."""
    table.client.mark(table.name, mark.id, mark.relevant, like_id=id, like_upload=upload)
    return marks(table, id, upload)


@router.get("/notes")
def notes(table: Collection, id: int | None = None, upload: int | None = None) -> Notes:
    def about(view: str) -> list[dict[str, Any]]:
        return [row["note"] for row in fetch(table.client, _ABOUT.format(view), table.name, id, upload, table.name)]

    # The join alone would not refuse an unknown row where there are no notes to join.
    fetch(table.client, "select cbidr_engine.noted(%s, %s::bigint, %s::bigint)", table.name, id, upload)
    return Notes(annotations=about("annotations"), readings=about("readings"))


@router.post("/annotations")
def annotate(table: Collection, note: Annotation, id: int | None = None, upload: int | None = None) -> int:
    query = "select cbidr.annotate(%s, %s::bigint, %s, %s, %s::int, %s, %s::bigint) as number"
    arguments = table.name, id, note.region, note.text, note.frame, note.signature, upload
    return int(fetch(table.client, query, *arguments)[0]["number"])


@router.post("/readings")
def record_reading(table: Collection, note: Reading, id: int | None = None, upload: int | None = None) -> int:
    query = "select cbidr.record_reading(%s, %s::bigint, %s, %s, %s, %s::bigint) as number"
    arguments = table.name, id, note.diagnosis, Jsonb(note.findings), note.signature, upload
    return int(fetch(table.client, query, *arguments)[0]["number"])


@router.delete("/notes/{kind}/{number}")
def drop(table: Collection, kind: Literal["annotation", "reading"], number: int) -> None:
    """Removes one of the caller's own."""
    fetch(table.client, f"select cbidr.drop_{kind}(%s, %s::bigint)", table.name, number)
