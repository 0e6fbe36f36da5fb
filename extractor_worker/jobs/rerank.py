"""Scores a query slice against each of a request's candidates with the pair networks."""

from cbidr_sql.sources import Source
from cbidr_sql.sources.decoder import Decoder
from extractor_worker.describing import Result, load_extractors, prepare_inputs, source_reader
from extractor_worker.engine import Engine
from extractor_worker.extractors.lung.trained import Trained
from extractor_worker.extractors.lung.views import View
from extractor_worker.jobs import Job, JobFailed

REQUEST = """
    select r.descriptor, r.like_id, r.candidates, u.image, u.frame, u.region
    from reranks r left join uploads u on u.id = r.like_upload where r.id = %s"""


def run(job: Job, engine: Engine, decoder: Decoder) -> None:
    request = engine.connection.execute(REQUEST, [job.id], binary=True).fetchone()
    ready, missing = load_extractors(engine, job.collection, [request.descriptor] if request else [])
    if missing:
        raise missing
    if request is None or not ready:
        raise JobFailed("its descriptor was dropped or trained again meanwhile")
    networks = ready[request.descriptor].extractor
    assert isinstance(networks, Trained)
    source_of = source_reader(engine, job.collection)

    def view_of(source: Source | None) -> View | None:
        view = prepare_inputs(0, {0: networks.step}, lambda _: source, decoder)[0]
        if isinstance(view, Exception):
            raise view
        return None if isinstance(view, Result) else view  # it has changed since it was described

    uploaded = request.image and Source(request.image, request.frame, request.region)
    query = view_of(uploaded if request.like_id is None else source_of(request.like_id))
    if query is None:
        raise JobFailed("the query's image is gone, or no longer shows a lung")
    views = {id: view for id in request.candidates if (view := view_of(source_of(id))) is not None}
    scores = dict(zip(views, networks.similarities(query, list(views.values())).tolist(), strict=True))
    contour, detail = ([scores[id][part] if id in scores else None for id in request.candidates] for part in (0, 1))
    update = "update reranks set contour = %s::float8[], detail = %s::float8[] where id = %s"
    engine.connection.execute(update, [contour, detail, job.id])
