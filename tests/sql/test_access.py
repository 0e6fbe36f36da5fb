"""Grants and row policies hold in every function, view and derived table."""

from contextlib import contextmanager

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support.engine import build_index, counting_reads, drain, one, refused, work
from tests.support.world import CLINICAL, World

ROLES = {
    "boss": "cbidr_admin",
    "rival": "cbidr_admin",
    "doctor": "cbidr_reader",
    "robot": "cbidr_worker",
    "clerk": None,
}
SCHEMAS = "('cbidr'::regnamespace, 'cbidr_engine'::regnamespace, 'cbidr_store'::regnamespace)"
ABOUT_NO_ROWS = {
    "collections",
    "descriptors",
    "distances",
    "extractors",
    "job_kinds",
    "train_methods",
    "presets",
    "alembic_version",
    "status",
}


@pytest.fixture(scope="module", autouse=True)
def _roles(server):
    with psycopg.connect(server.url, autocommit=True) as admin:
        for name, group in ROLES.items():
            admin.execute(f"create role {name} login" + (f" in role {group}" if group else ""))


@contextmanager
def acting_as(db, role):
    db.execute(f"set role {role}")
    try:
        yield
    finally:
        db.execute("reset role")


@pytest.fixture
def robot(url):
    return make_conninfo(url, user="robot")


@pytest.fixture
def world(db, robot):
    db.execute("grant create on schema public to boss")
    with acting_as(db, "boss"):
        world = World(db, seed=1).create(500)
        db.execute("update cases set v = array_fill(1e30, '{24}') where id % 50 = 0")  # some failures
    drain(robot)
    build_index(robot)
    world.change(30)
    return world


def readable_rows(db):
    """For each of cbidr's tables and views that holds anything for the caller: its ids, or True."""
    found = {}
    query = f"select oid::regclass, relname from pg_class where relnamespace in {SCHEMAS} and relkind in ('r', 'v')"
    for relation, name in db.execute(f"{query} and has_table_privilege(oid, 'select')").fetchall():
        if name not in ABOUT_NO_ROWS and (rows := db.execute(f"select to_jsonb(t) from {relation} t").fetchall()):
            found[name.rstrip("_0123456789")] = {row.get("id") for (row,) in rows}
    return found


def test_nothing_is_granted_to_public(db, world):
    acls = f"""
        select proname, coalesce(proacl, acldefault('f', proowner)) from pg_proc where pronamespace in {SCHEMAS}
        union all select relname, relacl from pg_class where relnamespace in {SCHEMAS}
        union all select nspname, nspacl from pg_namespace where oid in {SCHEMAS}"""
    assert db.execute(f"select name from ({acls}) x(name, acl), aclexplode(acl) where grantee = 0").fetchall() == []


def test_the_catalogue_is_in_order(db, world):
    def names(condition):
        return [
            name
            for (name,) in db.execute(f"select proname from pg_proc where pronamespace in {SCHEMAS} and {condition}")
        ]

    assert names("prosecdef and proconfig[1] !~ '^search_path=pg_catalog, (cbidr_engine, )?pg_temp$'") == []
    assert names("prosecdef and proconfig is null") == []
    assert names("pronamespace = 'cbidr'::regnamespace and obj_description(oid, 'pg_proc') is null") == []
    assert names("proname in ('search', 'knn', 'diagnose') and (provolatile <> 's' or prosecdef)") == []


@pytest.mark.parametrize("role", ["doctor", "rival"])
def test_without_a_grant_on_the_table_nothing_shows(db, world, role):
    with acting_as(db, role):
        with refused("42501", "cases"):
            world.client.search("cases", like_vector=world.vector())
        assert world.client.collections() == world.client.status() == []
        db.execute("reset role; drop view cbidr.cases_descriptors")  # which raises, as search does
        db.execute(f"set role {role}")
        assert readable_rows(db) == {}


def test_a_table_grant_opens_the_index(db, world):
    db.execute("grant select on cases to doctor")
    with acting_as(db, "doctor"):
        world.check(10)
        with counting_reads(db) as reads:
            world.client.search("cases", like_vector=world.vector())
        assert reads["blocks"] > 0


def test_column_grants(db, world):
    query = {"like_vector": world.vector(), "clinical": {"age": 50}}
    expected = world.client.search("cases", **query)
    db.execute("grant select (id, age) on cases to doctor")
    with acting_as(db, "doctor"):
        with refused("42501", '"v"'):
            world.client.search("cases", **query)
        assert readable_rows(db).keys() == {"log", "models"}
        assert one(db, "select array_agg(kind) from cbidr_engine.models") == ["edges"]  # those of age
    db.execute("grant select (v) on cases to doctor")
    with acting_as(db, "doctor"):
        found = world.client.search("cases", **query)
        assert [(row.id, pytest.approx(row.score)) for row in found] == [(row.id, row.score) for row in expected]
        assert not readable_rows(db).keys() & {
            "slots",
            "blocks",
            "bounds",
            "profiles",
            "indexes",
            "model_arrays",
            "axes",
        }
        own_values = {"like_id": found[0].id, "clinical": dict.fromkeys(CLINICAL)}
        assert world.client.search("cases", same_patient=True, **own_values)
        for prying in (
            own_values,
            query | {"filter": {"sex": "f"}},
            query | {"clinical": {"sex": "f"}},
            query | {"group_by": "series"},
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                world.client.search("cases", **prying)


@pytest.mark.parametrize("role", ["doctor", "boss"])
def test_under_a_row_policy_even_scores_come_from_the_visible_rows(db, world, role):
    db.execute(
        "grant select on cases to doctor; alter table cases enable row level security, force row level security;"
        "create policy young on cases to doctor, boss using (age < 50)"
    )
    hidden = one(db, "select min(id) from cases where age >= 50")
    with acting_as(db, role):
        world.check(12)
        visible = {id for (id,) in db.execute("select id from cases")}
        assert max(world.client.collections()[0]["coding"]["age"]["edges"]) < 50
        assert world.client.status()[0]["rows"] == len(visible)
        for ids in (readable := readable_rows(db)).values():
            assert ids <= visible
        assert (
            {"vectors", "cases_descriptors"}
            <= readable.keys()
            <= {"vectors", "cases_descriptors", "log", "skips", "failures"}
        )
        with refused("P0002", str(hidden)):
            world.client.search("cases", like_id=hidden)


def test_a_worker_that_cannot_see_every_row_waits_and_says_why(db, robot, world):
    db.execute("alter table cases enable row level security; create policy some_rows on cases using (age < 50)")
    work(robot)
    assert "CREATE POLICY cbidr_worker" in world.client.status()[0]["problem"]
    db.execute("create policy cbidr_worker on cases for select to cbidr_worker using (true)")
    drain(robot)
    assert world.client.status()[0]["pending"] == 0
    world.check(5)


def test_who_may_only_insert_still_can(db, robot, world):
    db.execute("grant insert, update (age), delete, truncate on cases to clerk")
    with acting_as(db, "clerk"):
        db.execute("truncate cases; delete from cases")
        db.execute("insert into cases (id, v) values (1, %s)", [str(world.vector())])
        db.execute("update cases set age = 1")
    drain(robot)
    assert [row.id for row in world.client.knn("cases", like_vector=world.vector())] == [1]


def test_only_the_owner_sets_a_collection_up(db, world):
    db.execute("grant all on cases to rival, doctor")
    attempts = [
        "select cbidr.detach('cases')",
        "select cbidr.attach('cases', clinical => '{}')",
        "select cbidr.configure('cases', '{\"weights\": [1, 0]}')",
        "select cbidr.drop_descriptor('cases', 'v')",
        "delete from cbidr_store.vectors_1",
        "insert into cbidr_store.log_1 values (null, 'all')",
        "update cbidr_engine.indexes set rows = 0",
        "select cbidr_engine.sweep()",
    ]
    for role in ("rival", "doctor"):
        with acting_as(db, role):
            for attempt in attempts:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    db.execute(attempt)
    with acting_as(db, "rival"):
        for table in ("collections", "descriptors", "models"):
            assert db.execute(f"delete from cbidr_engine.{table}").rowcount == 0
        assert world.client.submit("cases", "retry") > 0
    with acting_as(db, "doctor"), pytest.raises(psycopg.errors.InsufficientPrivilege):
        world.client.submit("cases", "retry")
    with acting_as(db, "boss"):
        world.client.detach("cases")


def test_an_upload_is_private_to_its_role(db, client):
    db.execute("create table cases (id int primary key, image bytea); grant select on cases to doctor, rival")
    client.attach("cases")
    with acting_as(db, "doctor"):
        upload = client.submit("cases", "upload", {"image": "\\x00"})
        with refused("55000", "still waiting"):
            client.search("cases", like_upload=upload)
    with acting_as(db, "rival"):
        assert readable_rows(db) == {}
        with refused("P0002", str(upload)):
            client.search("cases", like_upload=upload)


def test_a_policy_that_depends_on_the_session_is_not_run_by_parallel_workers(db, robot, world):
    drain(robot)
    db.execute(
        "grant select on cases to doctor; alter table cases enable row level security;"
        f"create policy mine on cases using (pg_backend_pid() = {db.info.backend_pid});"
        "set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;"
        "set parallel_leader_participation = off"
    )
    everything = one(db, "select count(*) from cbidr.cases_descriptors")
    with acting_as(db, "doctor"):
        assert len(world.client.knn("cases", like_vector=world.vector(), k=10_000)) == everything


def test_a_row_that_becomes_visible_does_not_show_its_former_vector(db, robot, world):
    drain(robot)
    db.execute("grant select on cases to doctor; alter table cases enable row level security")
    db.execute("create policy published on cases using (note = 'published')")
    id = one(db, "select min(id) from cbidr.cases_descriptors")
    db.execute("update cases set v = %s, note = 'published' where id = %s", [str(world.vector()), id])
    with acting_as(db, "doctor"):
        assert db.execute("select id from cbidr_store.vectors_1").fetchall() == []


def test_what_is_learned_shows_only_to_those_who_see_everything(db, robot, world):
    db.execute("grant select on cases to rival; grant select (id, v, patient, age) on cases to doctor")
    with acting_as(db, "boss"):
        world.client.attach("cases", label="stage", clinical=["age"])
        world.client.submit("cases", "train", {"method": "probe"})
    with acting_as(db, "rival"):
        with refused("42501", "tune"):
            world.client.submit("cases", "tune")
        world.client.submit("cases", "evaluate", {"folds": 2, "descriptors": ["v"]})
    drain(robot)
    db.execute("""select cbidr_engine.apply_tuning(1, '{"descriptor": "probe", "weights": [0.9, 0.1]}')""")
    drain(robot)
    query, row = {"like_vector": world.vector()}, one(db, "select min(id) from cbidr.cases_descriptors")
    for role, descriptor in (("rival", "probe"), ("doctor", "v")):
        with acting_as(db, role):
            assert world.client.search("cases", like_id=row)[0].descriptor == descriptor
    with acting_as(db, "rival"):
        assert len(world.client.evaluations()) == 1
        assert world.client.diagnose("cases", **query)[0].calibrated
    with acting_as(db, "doctor"):  # who may not read the label
        for prying in (
            lambda: world.client.diagnose("cases", **query),
            lambda: world.client.knn("cases", like_id=1, descriptor="probe"),
        ):
            with refused("42501", "permission denied"):
                prying()
        assert not readable_rows(db).keys() & {"evaluations", "evaluation_queries", "trained", "checkpoints"}
        assert one(db, "select count(*) from cbidr_store.vectors_2") == 0
    db.execute("alter table cases enable row level security; create policy young on cases using (age < 50)")
    with acting_as(db, "rival"):
        assert world.client.evaluations() == []
        assert not world.client.diagnose("cases", **query)[0].calibrated
        with refused("42501", "evaluate"):
            world.client.submit("cases", "evaluate")


def test_a_refused_embedding_stays_out_for_a_reader_without_the_image(db, url, client):
    db.execute("create table cases (id int primary key, image bytea, v vector(2))")
    db.execute("insert into cases (id, v) values (1, '[0,0]'), (2, '[1,0]'), (3, '[3,0]'), (4, '[1e30,0]')")
    client.attach("cases", image="image", embedding="v", descriptors=[])
    db.execute("grant select (id, v) on cases to doctor")
    drain(url)
    with acting_as(db, "doctor"):
        found = client.search("cases", like_vector=[0, 0], descriptor="v")
        assert [(row.id, round(row.score, 6)) for row in found] == [(1, 1), (2, 0.666667), (3, 0)]
        assert [row.id for row in client.knn("cases", like_vector=[0, 0], descriptor="v")] == [1, 2, 3]


def test_a_reader_sees_the_failures_of_just_those_descriptors_that_it_may_read(db, url, client):
    db.execute("create table cases (id int primary key, image bytea, v vector(2))")
    db.execute("insert into cases values (1, 'no image', '[1e30,0]')")
    client.attach("cases", image="image", embedding="v", descriptors=["histogram"])
    drain(url)
    skips = one(db, "select cbidr_engine.store('skips', id) from cbidr_engine.collections")
    for columns, descriptors in [("id", []), ("v", ["v"]), ("image", ["histogram", "v"])]:
        db.execute(f"grant select ({columns}) on cases to doctor")
        with acting_as(db, "doctor"):
            assert one(db, "select array(select descriptor from cbidr.failures order by 1)") == descriptors
            assert one(db, f"select count(*) from {skips}") == len(descriptors)
