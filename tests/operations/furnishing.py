"""A database with something in every one of cbidr's tables. Its values say who may see them, so that leaks show."""

import json

import numpy as np
import psycopg
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from extractor_worker.engine import Engine
from extractor_worker.jobs.upkeep import fold
from tests.operations.films import film
from tests.support.engine import build_index, drain, one

# Released formats' dumps name these, so none may go.
ROLES = {
    "steward": "in role cbidr_admin",  # owns the table
    "daemon": "in role cbidr_worker",
    "peer": "in role cbidr_admin",
    "editor": "in role cbidr_writer",
    "analyst": "in role cbidr_reader",
    "trainee": "in role cbidr_writer",  # has column grants only
    "nurse": "in role cbidr_writer",  # sees one ward's rows
    "outsider": "in role cbidr_admin",  # has no grant on the table
    "visitor": "",  # has the table, and no role of cbidr's
}
OPEN, HIDDEN = range(1, 49), range(987650001, 987650013)  # keys
HIDDEN_COMPONENT = "0.4321"  # the first of each hidden row's embedding
QUERY_VECTOR = "[1,0,0,0,0,0]"


def as_role(url, role):
    return psycopg.connect(make_conninfo(url, user=role), autocommit=True)


def furnish(url, pacs_url):
    """No image is in the PACS, so nothing is asked of `pacs_url`."""
    with psycopg.connect(url, autocommit=True) as admin, as_role(url, "steward") as db:
        admin.execute("grant create on schema public to steward")
        client, worker = Client(db), make_conninfo(url, user="daemon")
        _create_cases(db)
        client.attach(
            "cases", embedding="v", image="image", descriptors=["v", "histogram"], clinical=["age", "sex"], label="dx",
            patient="patient", series="series", concepts="tags",
        )  # fmt: skip
        client.set_vocabulary("cases", [{"concept": "TAG-0", "name": "TAG-name"}])
        client.submit("cases", "train", {"method": "probe", "inputs": ["v"]})
        client.submit("cases", "evaluate", {"split_column": "side", "descriptors": ["v"]})
        upload = client.submit("cases", "upload", {"image": "\\x" + film(99).hex(), "clinical": {"sex": "PRIVATE"}})
        drain(worker)
        build_index(worker)
        _add_notes(db, upload)
        _add_unfinished_work(url, admin, client)
        _add_pacs(admin, db, pacs_url)
        db.execute("""
            create function gap(a vector, b vector) returns float8 language sql immutable return a <+> b;
            select cbidr.add_distance('gap', 'gap');
            grant select on cases to peer, editor, analyst, nurse, visitor;
            grant select (id, image, v, age) on cases to trainee;
            alter table cases enable row level security;
            create policy whole on cases to cbidr_worker, peer, editor, analyst, trainee using (true);
            create policy ward on cases to nurse using (ward = 'open')""")


def _create_cases(db):
    db.execute(
        "create table cases (id bigint primary key, image bytea, v vector(6), patient text, series text, age int, "
        "sex text, dx text, tags text[], side text, ward text, sop_instance_uid text)"
    )
    random = np.random.default_rng(0)
    with db.cursor().copy("copy cases from stdin") as copy:
        for n, id in enumerate([*OPEN, *HIDDEN]):
            secret, kind = "-HIDDEN" * (id in HIDDEN), n // 2 % 2
            vector = (np.eye(6)[1 + kind] + random.normal(0, 0.2, 6)).round(3).tolist()
            vector[0] = float(HIDDEN_COMPONENT) if secret else vector[0]
            copy.write_row([
                id, b"broken" if id in (OPEN[-1], HIDDEN[-1]) else film(n), json.dumps(vector),
                f"PATIENT-{n // 2}{secret}", f"SERIES-{n}{secret}", 30 + n, f"SEX-{n % 2}{secret}", f"LABEL-{kind}",
                [f"TAG-{kind}", f"TAG-2{secret}"],
                "test" if n // 4 % 3 == 0 else "train", "HIDDEN" if secret else "open", f"UID-{id}",
            ])  # fmt: skip


def _add_notes(db, upload):
    for subject, mark in (
        (f"id => {OPEN[0]}", ""),
        (f"id => {HIDDEN[1]}", "HIDDEN"),
        (f"upload => {upload}", "PRIVATE"),
    ):
        db.execute(f"select cbidr.annotate('cases', {subject}, region => '1,1,9,9', text => 'a spot {mark}')")
        db.execute(f"select cbidr.record_reading('cases', {subject}, diagnosis => 'LABEL-0 {mark}')")
    for id, like_id in ((OPEN[2], OPEN[0]), (HIDDEN[1], OPEN[0]), (OPEN[0], HIDDEN[1])):
        Client(db).mark("cases", id, True, like_id=like_id)


def _add_unfinished_work(url, admin, client):
    """What is there only for a while, and re-rankings, which would take a trained network."""
    probe = one(admin, "select id from cbidr_engine.descriptors where name = 'probe'")
    for like_id in (OPEN[0], HIDDEN[1]):
        admin.execute(
            "insert into cbidr_engine.reranks values (0, 1, 'steward', %s, %s, null, 0.5, 2, %s, '{1,0.5}', '{1,0.5}')",
            [probe, like_id, [HIDDEN[2], OPEN[2]]],
        )
    admin.execute("update cbidr_engine.jobs set state = 'done', finished = now() where kind = 'rerank'")
    job = client.submit("cases", "check", {"sample": 0})
    admin.execute("select cbidr_engine.save_checkpoint(%s, 'PRIVATE', '')", [job])
    change = "update cases set image = %b where id = any(%s)"
    admin.execute(change, [film(100), [OPEN[-2], HIDDEN[-2]]])
    with Engine(url) as engine:
        engine.learn_vectors()
        fold(engine, 1)  # so two rows are pending, and two others are in the log
    admin.execute(change, [film(101), [OPEN[-3], HIDDEN[-3]]])


def _add_pacs(admin, db, pacs_url):
    admin.execute("""
        create table listed as
        select 'PACSROW' as patient_id, '1' as study_uid, '1.1' as series_uid, '1.1.1' as sop_instance_uid, 1 as seq,
               null as accession_number, null::date as study_date, 'CR' as modality, null as body_part, null as sex,
               null::float8 as age, null as version""")
    register = "select cbidr.register_pacs(%s, %s, token => 'CREDENTIAL', instances => 'listed')"
    for name in ("main", "spare"):
        admin.execute(register, [name, pacs_url])
    admin.execute("""
        insert into cbidr_engine.listed_studies values (2, 'PACSROW');
        insert into cbidr_engine.listed_instances values (2, 'PACSROW', '1', '1', '{}');
        grant select on cbidr_pacs.main to steward""")
    db.execute("select cbidr.link_pacs('linked', 'main', descriptors => '{}')")
    admin.execute("""select cbidr_engine.run_link_step(collection, '{"do": "take"}') from cbidr_engine.links""")


def answers(db):
    """What must be the same after a restore or an upgrade. Released formats hold these, so only add to them."""
    found = "select {}, round({}::numeric, 5)::float8 from cbidr.{}"
    queries = {
        "search": found.format("id", "score", "search('cases', like_id => 1)"),
        "search by vector": found.format("id", "score", f"search('cases', like_vector => '{QUERY_VECTOR}')"),
        "histogram": found.format("id", "distance", "knn('cases', like_id => 1, descriptor => 'histogram')"),
        "trained": found.format("id", "distance", "knn('cases', like_id => 1, descriptor => 'probe')"),
        "own distance": found.format("id", "distance", "knn('cases', like_id => 1, distance => 'gap')"),
        "diagnose": found.format("label, calibrated", "probability", "diagnose('cases', like_id => 1)"),
        "opinion": "select label, votes, predicted from cbidr.opinion('cases', like_id => 1)",
        "concepts": "select concept, name from cbidr.concepts('cases', like_id => 1)",
        "status": "select descriptor, rows, described, pending, failed, indexed from cbidr.status order by 1",
        "evaluations": "select top1, (select count(*) from cbidr.evaluation_queries) from cbidr.evaluations",
        "notes": "select text from cbidr.annotations union all select diagnosis from cbidr.readings order by 1",
        "marks": "select like_id, id from cbidr.marks order by 1, 2",
        "links": "select collection::text, pacs from cbidr.pacs_links",
    }
    return {name: [list(row) for row in db.execute(query)] for name, query in queries.items()}
