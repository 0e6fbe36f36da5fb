"""What the collections are, and how far their work has got."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import BaseModel

from cbidr_sql.viewer.api.context import Collection, Database
from cbidr_sql.viewer.table import Column, NotFound, fetch

router = APIRouter()
Rows = list[dict[str, Any]]
MAX_FAILURES = 100

_PROGRESS = {
    "status": "select * from cbidr.status where collection = %s::regclass order by descriptor, version",
    "jobs": """select kind, state, count(*), avg(progress) as progress, max(stage) as stage, max(message) as message
               from cbidr.jobs where collection = %s::regclass
                 and (state in ('queued', 'running') or state = 'failed' and kind <> 'upload')
               group by kind, state order by state desc, kind""",
    "failures": f"""select id, cause, array_agg(descriptor) as descriptors from cbidr.failures
                    where collection = %s::regclass group by id, cause order by id limit {MAX_FAILURES}""",
    "associations": """select * from cbidr.associations where collection = %s::regclass and chosen order by label""",
    "evaluations": """select id, made, summary - 'variants' as summary from cbidr.evaluations
                      where collection = %s::regclass order by id desc limit 1""",
}


class Description(BaseModel):
    """`settings` is the row of `cbidr.collections`. `distances` lists those that suit each descriptor."""

    settings: dict[str, Any]
    columns: list[Column]
    distances: dict[str, list[str]]
    learned: bool


class Progress(BaseModel):
    """Rows of the views of these names: the first failures, the chosen associations, the last evaluation."""

    status: Rows
    jobs: Rows
    failures: Rows
    associations: Rows
    evaluations: Rows


@router.get("/collections")
def names(client: Database) -> list[str]:
    return [row["name"] for row in fetch(client, "select collection::text as name from cbidr.collections order by 1")]


@router.get("/collection")
def describe(table: Collection) -> Description:
    """`learned` says that the descriptor `auto` has associations to go by."""
    distances = table.client.connection.execute("select * from cbidr_engine.suited_distances(%s)", [table.name])
    return Description(
        settings=table.client.collections(table.name)[0],
        columns=list(table.columns.values()),
        distances=dict(distances.fetchall()),
        learned=bool(fetch(table.client, _PROGRESS["associations"], table.name)),
    )


@router.get("/progress")
def progress(table: Collection) -> Progress:
    return Progress(**{name: fetch(table.client, query, table.name) for name, query in _PROGRESS.items()})


@router.post("/retry")
def retry(table: Collection) -> int:
    """Queues the failed rows again, and gives the job's id."""
    job = table.client.submit(table.name, "retry")
    table.client.ensure_worker()
    return job


@router.get("/report", response_class=Response, responses={200: {"content": {"text/html": {}}}})
def report(table: Collection, evaluation: int) -> Response:
    """An evaluation's report, as a file to save."""
    query = "select report from cbidr.evaluations where collection = %s::regclass and id = %s"
    for row in fetch(table.client, query, table.name, evaluation):
        return Response(row["report"], media_type="text/html", headers={"Content-Disposition": "attachment"})
    raise NotFound(f"{table.name} has no evaluation {evaluation}")
