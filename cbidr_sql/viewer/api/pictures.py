"""Pictures of cases and uploads. Each is read anew under the caller's role: the viewer keeps none."""

from functools import partial
from operator import attrgetter
from typing import Annotated, Any

import psycopg
from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel

from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.pacs import references
from cbidr_sql.sources import Source, roots
from cbidr_sql.sources.decoder import Decoder, Step
from cbidr_sql.sources.files import open_under
from cbidr_sql.sources.pacs import fetch_instance
from cbidr_sql.sources.rows import archive_for, read_row
from cbidr_sql.viewer.api.context import Caller, Collection, LentDecoder
from cbidr_sql.viewer.prefill import clinical_of
from cbidr_sql.viewer.rendering import Rendering, render
from cbidr_sql.viewer.sessions import Session
from cbidr_sql.viewer.table import NotFound, Table, fetch

router = APIRouter()
WAIT_SECONDS = 120
_FILE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}


class Part(BaseModel):
    region: str | None = None
    frame: int | None = None


class Upload(BaseModel):
    """`clinical` is from the DICOM header."""

    thumbnail: Rendering
    clinical: dict[str, Any]


class Described(BaseModel):
    lesion: str | None


@router.get("/picture")
def picture(
    session: Caller, decoder: LentDecoder, collection: str, id: int | None = None, upload: int | None = None,
    frame: int | None = None, full: bool = False,
) -> Rendering:  # fmt: skip
    """A thumbnail or, with `full`, every pixel and its physical value."""
    with session.client() as client:
        source = _source(session, client, collection, id, upload)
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
    source = _source(session, table.client, table.name, id, upload)
    image = _bytes(source, request.app.state.max_upload)
    return _submit(table, Source(image, part.frame or source.frame, part.region))


@router.get("/uploads/{upload}")
def look_at_upload(session: Caller, decoder: LentDecoder, collection: str, upload: int) -> Upload:
    """What the file shows and says. This needs no worker."""
    with session.client() as client:
        source = _source(session, client, collection, None, upload)
    thumbnail, header = _decode(
        decoder, source, partial(render, region=source.region, full=False), attrgetter("header")
    )
    with session.client() as client:
        return Upload(thumbnail=thumbnail, clinical=clinical_of(header, Table(client, collection)) if header else {})


@router.get("/uploads/{upload}/described")
def wait_for_upload(table: Collection, upload: int) -> Described:
    """Answers once the upload can be searched by."""
    Client(table.client.connection).wait(table.name, upload, timeout=WAIT_SECONDS)
    return Described(lesion=_lesion(table.client, table.name, None, upload))


def _source(session: Session, client: Client, collection: str, id: int | None, upload: int | None) -> Source:
    if (id is None) == (upload is None):
        raise CbidrError("give one of id and upload")
    if id is None:
        query = """select image, frame, region from cbidr_engine.uploads
                   where id = %s and collection = (cbidr_engine.collection_of(%s)).id and expires > now()"""
        if row := client.connection.execute(query, [upload, collection], binary=True).fetchone():
            return Source(*row)
        raise NotFound(f"you have no upload {upload}; one expires after a day, so open the image again")
    read = fetch(client, "select cbidr_engine.source_sql(cbidr_engine.collection_of(%s))", collection)[0]["source_sql"]
    source = read_row(client.connection, read, id)
    if source is None:
        raise NotFound(f"case {id} has no image")
    if source.archive and session.operator_url:  # the caller may see the row, but only workers see a PACS's password
        table = fetch(client, "select %s::regclass::oid", collection)[0]["oid"]
        with psycopg.connect(session.operator_url, autocommit=True) as operator:
            return source._replace(archive=archive_for(operator, table, source.archive.name))
    return source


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


def _bytes(source: Source, limit: int) -> bytes:
    if isinstance(source.image, bytes):
        return source.image
    if source.image.startswith(references.SCHEME):
        return fetch_instance(source.image, source.archive, limit)
    with open_under(source.image, roots.allowed()) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise CbidrError(f"the file is larger than the limit of {limit / 1e6:g} MB for an upload")
    return data


def _submit(table: Table, source: Source) -> int:
    table.client.ensure_worker()
    fetch(table.client, "select cbidr_engine.require_worker()")
    query = "select cbidr_engine.submit_upload(%s, %b, null, %s::int, %s) as id"
    return int(fetch(table.client, query, table.name, source.image, source.frame, source.region)[0]["id"])
