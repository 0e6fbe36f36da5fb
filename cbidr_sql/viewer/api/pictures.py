"""Pictures of cases and uploads. Each is read anew under the caller's role: the viewer keeps none."""

from functools import partial
from operator import attrgetter
from typing import Annotated, Any

import psycopg
from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel

from cbidr_sql.client import Client
from cbidr_sql.sources import Source
from cbidr_sql.sources.decoder import Decoder, Step
from cbidr_sql.viewer.api.context import Caller, Collection, LentDecoder
from cbidr_sql.viewer.prefill import clinical_of
from cbidr_sql.viewer.rendering import Rendering, render
from cbidr_sql.viewer.sources import file_for_upload, source_of
from cbidr_sql.viewer.table import Table, fetch

router = APIRouter()
WAIT_SECONDS = 2  # a wait holds a connection, though the page may have moved on
_FILE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}


class Part(BaseModel):
    region: str | None = None
    frame: int | None = None


class Upload(BaseModel):
    """`clinical` is from the DICOM header."""

    thumbnail: Rendering
    clinical: dict[str, Any]


class Described(BaseModel):
    """`problem` says what holds up an upload that is not `done`."""

    done: bool
    problem: str | None = None
    lesion: str | None = None


@router.get("/picture")
def picture(
    session: Caller, decoder: LentDecoder, collection: str, id: int | None = None, upload: int | None = None,
    frame: int | None = None, full: bool = False,
) -> Rendering:  # fmt: skip
    """A thumbnail or, with `full`, every pixel and its physical value."""
    with session.client() as client:
        source = source_of(session, client, collection, id, upload)
        lesion = _lesion(client, collection, id, upload)
    if frame is not None:  # the region and the lesion belong to the source's own frame
        source, lesion = source._replace(frame=frame, region=None), None
    rendering: Rendering = _decode(decoder, source, partial(render, region=source.region, full=full))[0]
    rendering.lesion = lesion
    return rendering


async def _file(request: Request, _signed_in: Caller) -> bytes:
    return await request.body()


@router.post("/uploads", openapi_extra=_FILE_BODY)
def upload(image: Annotated[bytes, Depends(_file)], table: Collection) -> int:
    """Hands a file to the worker, and gives the id for `like_upload`."""
    return _submit(table, Source(image))


@router.post("/uploads/part")
def upload_part(
    request: Request, session: Caller, table: Collection, part: Part, id: int | None = None, upload: int | None = None
) -> int:
    """The same for a region or a frame of a case, or of an earlier upload."""
    source = source_of(session, table.client, table.name, id, upload)
    image = file_for_upload(source, request.app.state.max_upload)
    return _submit(table, Source(image, part.frame or source.frame, part.region))


@router.get("/uploads/{upload}")
def look_at_upload(session: Caller, decoder: LentDecoder, collection: str, upload: int) -> Upload:
    """What the file shows and says. This needs no worker."""
    with session.client() as client:
        source = source_of(session, client, collection, None, upload)
    thumbnail, header = _decode(
        decoder, source, partial(render, region=source.region, full=False), attrgetter("header")
    )
    with session.client() as client:
        return Upload(thumbnail=thumbnail, clinical=clinical_of(header, Table(client, collection)) if header else {})


@router.get("/uploads/{upload}/described")
def wait_for_upload(table: Collection, upload: int) -> Described:
    """Answers once the upload can be searched by, or after two seconds. Ask again until it is done."""
    try:
        Client(table.client.connection).wait(table.name, upload, timeout=WAIT_SECONDS)
    except psycopg.errors.QueryCanceled:
        query = "select message, cbidr_engine.require_worker() from cbidr.jobs where id = %s"
        return Described(done=False, problem=fetch(table.client, query, upload)[0]["message"])
    return Described(done=True, lesion=_lesion(table.client, table.name, None, upload))


def _lesion(client: Client, collection: str, id: int | None, upload: int | None) -> str | None:
    query = "select cbidr.lesion(%s, %s::bigint, %s::bigint)::text"
    lesion: str | None = fetch(client, query, collection, id, upload)[0]["lesion"]
    return lesion


def _decode(decoder: Decoder, source: Source, *steps: Step) -> list[Any]:
    """The steps get the whole image."""
    results = decoder.prepare(source._replace(region=None), steps)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _submit(table: Table, source: Source) -> int:
    table.client.ensure_worker()
    fetch(table.client, "select cbidr_engine.require_worker()")
    query = "select cbidr_engine.submit_upload(%s, %b, null, %s::int, %s) as id"
    return int(fetch(table.client, query, table.name, source.image, source.frame, source.region)[0]["id"])
