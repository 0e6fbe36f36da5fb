"""A case's or an upload's source, for whoever may see it.

A reference is followed with this machine's rights, so reading the row that holds it is not enough.
"""

from io import BytesIO

import psycopg

from cbidr_sql.client import Client
from cbidr_sql.errors import CbidrError
from cbidr_sql.images.formats.opening import open_image
from cbidr_sql.pacs import references
from cbidr_sql.sources import Source, roots
from cbidr_sql.sources.files import open_under
from cbidr_sql.sources.pacs import fetch_instance
from cbidr_sql.sources.rows import archive_for, read_row
from cbidr_sql.viewer.sessions import Operator, Session
from cbidr_sql.viewer.table import NotFound, fetch


def source_of(session: Session, client: Client, collection: str, id: int | None, upload: int | None) -> Source:
    if (id is None) == (upload is None):
        raise CbidrError("give one of id and upload")
    if id is None:
        query = """select image, frame, region from cbidr_engine.uploads
                   where id = %s and collection = (cbidr_engine.collection_of(%s)).id and expires > now()"""
        if row := client.connection.execute(query, [upload, collection], binary=True).fetchone():
            return Source(*row)
        raise NotFound(f"you have no upload {upload}; one expires after a day, so open the image again")
    read = fetch(client, "select cbidr_engine.source_sql(cbidr_engine.collection_of(%s))", collection)[0]["source_sql"]
    operator = session.operator
    source = _read_as_guest(client, read, id, operator) if operator else read_row(client.connection, read, id)
    if source is None:
        raise NotFound(f"case {id} has no image")
    return source


def _read_as_guest(client: Client, statement: str, id: int, operator: Operator) -> Source | None:
    """A role sets its own search_path, so no name or cast is trusted: the server tells whence the reference came."""
    cursor = psycopg.RawCursor(client.connection).execute(statement, [id], binary=True)
    row = cursor.fetchone()
    if row is None or row[0] is None or cursor.pgresult is None:
        return None
    source = Source(*row)
    if isinstance(source.image, bytes):
        return source
    table, column = cursor.pgresult.ftable(0), cursor.pgresult.ftablecol(0)
    pacs = reference.pacs if (reference := references.match(source.image)) else None
    fetch(client, "select cbidr_engine.check_reference(%s, %s, %s, %s)", table, column, pacs, operator.file_roles)
    if pacs is None:
        return source
    if operator.url is None:
        return source._replace(archive=archive_for(client.connection, table, pacs))
    with psycopg.connect(operator.url, autocommit=True) as connection:  # only workers see a PACS's password
        return source._replace(archive=archive_for(connection, table, pacs))


def file_for_upload(source: Source, limit: int) -> bytes:
    """Its role can read an upload back, so a file that was only referred to goes in without its patient."""
    if isinstance(source.image, bytes):
        return source.image
    if source.image.startswith(references.SCHEME):
        data = fetch_instance(source.image, source.archive, limit)
    else:
        with open_under(source.image, roots.allowed()) as file:
            data = file.read(limit + 1)
    if len(data) > limit:
        raise CbidrError(f"the file is larger than the limit of {limit / 1e6:g} MB for an upload")
    with open_image(BytesIO(data)) as reader:
        if reader.header().format != "DICOM":
            return data
        from cbidr_sql.viewer.stripping import stripped  # pydicom is slow to load

        return stripped(data)
