"""cbidr.distribute, with the roles of a real site. tests/support/citus.py lists the other tests that run on Citus."""

from dataclasses import astuple

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from benchmarks.cluster import watching
from cbidr_sql.client import Client
from cbidr_sql.database import schema
from tests.support.engine import build_index, drain, one, refused
from tests.support.reference import Reference
from tests.support.world import World

ROLES = {"citus_owner": "", "citus_boss": "cbidr_admin", "citus_doctor": "cbidr_reader", "citus_robot": "cbidr_worker"}
DISTRIBUTED = "select logicalrelid::text from pg_dist_partition order by 1"
SHARDS = "select count(*) from pg_tables where tablename ~ '^vectors_\\d+_\\d+$'"


class Site:
    """cbidr is installed by an ordinary role, and the table belongs to another."""

    def __init__(self, cluster, db, url):
        self.cluster, self.db, self.url = cluster, db, url
        self.robot = self.url_of("robot")

    def url_of(self, role):
        return make_conninfo(self.url, user=f"citus_{role}")

    def connect(self, role):
        return psycopg.connect(self.url_of(role), autocommit=True)

    def nodes(self, user="postgres"):
        for url in self.cluster.urls(dbname=self.db.info.dbname, user=user)[1:]:
            with psycopg.connect(url, autocommit=True) as node:
                node.execute("set citus.show_shards_for_app_name_prefixes = '*'")
                yield node

    def fill(self, rows, table="cases", **shape):
        world = World(self.db, seed=1, table=table, **shape).create(rows, label="stage", concepts="signs")
        self.db.execute(f"alter table {table} owner to citus_boss; grant select on {table} to citus_doctor")
        return world

    def distribute(self, **arguments):
        with self.connect("boss") as boss:
            Client(boss).distribute("cases", **arguments)


@pytest.fixture(scope="module")
def _template(cluster):
    dropping = f"set citus.enable_ddl_propagation = off; drop role if exists {', '.join(ROLES)}"
    cluster.drop("cbidr_test_site")
    cluster.everywhere(
        dropping, *(f"create role {role} login {group and 'in role ' + group}" for role, group in ROLES.items())
    )
    cluster.create("cbidr_test_site", owner="citus_owner")
    cluster.freeze("cbidr_test_site")
    yield
    cluster.drop("cbidr_test_site")
    cluster.everywhere(dropping)


@pytest.fixture
def site(cluster, _template):
    url = cluster.create("cbidr_test", template="cbidr_test_site", owner="citus_owner")
    with psycopg.connect(url, autocommit=True) as db:
        yield Site(cluster, db, url)
    cluster.drop("cbidr_test")


def answers(client, table, id, vector):
    """Of every operator, flattened."""
    by_row, by_vector = {"like_id": id}, {"like_vector": vector}
    criteria = [{"descriptor": "v"}, {"descriptor": "v", "distance": "cosine"}, {"descriptor": "clinical"}]
    results = [
        client.search(table, **by_row),
        client.search(table, **by_vector, clinical={"age": 50}, filter={"sex": "f"}, group_by="patient"),
        client.search(table, **by_row, distance="cityblock"),
        client.search(table, clinical={"age": 50, "sex": "m"}),
        client.knn(table, **by_vector, relevant=[id]),
        client.diverse(table, **by_row, k=3),
        client.fuse(table, criteria, **by_row),
        client.diagnose(table, **by_row),
        client.concepts(table, **by_vector),
    ]
    for distance in ("euclidean", "cosine", "chebyshev", "canberra", "jeffrey"):
        near = client.knn(table, **by_row, distance=distance)
        radius = (near[3].distance + near[4].distance) / 2
        results += [near, client.within(table, radius, **by_row, distance=distance)]
        if distance != "canberra":
            results.append(client.pairs(table, radius * 0.9, distance=distance))
    assert all(results)
    others = [
        client.connection.execute(query, {"table": table, "id": id}).fetchall()
        for query in (
            "select * from cbidr.ideal(%(table)s, like_id => %(id)s)",
            f"select id, v::real[] from cbidr.{table}_descriptors where id = %(id)s",
            "select described, pending, absent, indexed from cbidr.status where collection = %(table)s::regclass",
        )
    ]
    return list(flattened([[astuple(row) for rows in results for row in rows], others]))


def flattened(value):
    if isinstance(value, list | tuple | dict):
        for item in sorted(value.items()) if isinstance(value, dict) else value:
            yield from flattened(item)
    else:
        yield value


def test_a_reader_gets_the_same_answers_from_every_operator(site):
    worlds = [site.fill(450, table, amounts=True) for table in ("cases", "twin")]
    drain(site.robot)
    id, vector = one(site.db, "select max(id) from cases where v is not null"), worlds[0].vector()

    def compare():
        with site.connect("doctor") as doctor:
            found, expected = (answers(Client(doctor), table, id, vector) for table in ("cases", "twin"))
        assert found == [pytest.approx(x, abs=1e-6) if isinstance(x, float) else x for x in expected]

    site.distribute()
    compare()
    build_index(site.robot)
    for world in worlds:
        site.db.execute(f"update {world.table} set v = v + v, age = 30 where id % 9 = 0 and id < {id}")
    compare()


def test_the_index_moves_with_the_vectors_and_few_rows_come_back(site):
    world = site.fill(3000, dimensions=200)
    drain(site.robot)
    site.distribute(shards=3)
    assert one(site.db, "select pg_relation_size('cbidr_store.vectors_1')") == 0
    assert sum(one(node, SHARDS) for node in site.nodes()) == 3
    reference, query = Reference(site.db), {"like_vector": world.vector(), "clinical": world.clinical(0)}
    with watching(site.url) as traffic, site.connect("doctor") as doctor:
        reference.check_search(Client(doctor).search("cases", **query), **query)
        assert 0 < traffic.rows < 1500
        assert traffic.received < 3000 * 200 * 4 / 20


def test_rights_are_those_of_the_moment(site):
    query = {"like_vector": site.fill(100).vector()}
    drain(site.robot)
    build_index(site.robot)
    site.distribute()
    reading = [
        "select * from cbidr_engine.stored_vectors(1, '{-4,-3,2}')",
        "select cbidr_engine.count_vectors(1, '{}')",
    ]
    with site.connect("doctor") as doctor:
        client = Client(doctor)
        expected = client.knn("cases", **query)
        for change, undo, naming in [
            ("revoke select on cases from citus_doctor", "grant select on cases to citus_doctor", "permission denied"),
            (
                "alter table cases enable row level security; create policy young on cases using (age < 50)",
                "alter table cases disable row level security",
                "row security",
            ),
        ]:
            site.db.execute(change)
            with refused("42501", naming):
                client.knn("cases", **query)
            doctor.execute("set search_path = public, cbidr_engine")
            for statement in reading:
                with refused("42501", naming):
                    doctor.execute(statement)
            with refused("42501", "citus_boss"):
                doctor.execute("select * from cbidr_engine.stored_vectors_gate(1, '{2}', 'citus_boss')")
            assert [row["described"] for row in client.status()] in ([], [None])
            site.db.execute(undo)
            assert client.knn("cases", **query) == expected

        site.db.execute("revoke select on cases from citus_doctor; grant select (id, v) on cases to citus_doctor")
        assert client.knn("cases", **query) == expected
        with refused("42501", "permission denied"):  # the index holds patients and clinical values
            doctor.execute("select * from cbidr_engine.slots_of(1, '{2}', null)")


def test_a_reader_can_select_from_no_distributed_table_and_needs_no_login_on_the_nodes(site):
    world = site.fill(50)
    drain(site.robot)
    site.distribute()
    tables = [name for (name,) in site.db.execute(DISTRIBUTED)]
    assert "cbidr_store.vectors_1" in tables
    with site.connect("doctor") as doctor:
        for table in tables:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                doctor.execute(f"table {table}")
    for node in site.nodes("citus_doctor"):
        rights = "select count(*), bool_or(has_table_privilege(oid, 'select')) from pg_class where relkind = 'r'"
        count, readable = node.execute(f"{rights} and relnamespace = 'cbidr_store'::regnamespace").fetchone()
        assert (count > len(tables), readable) == (True, False)

    for node in site.nodes():
        node.execute("set citus.enable_ddl_propagation = off")
        node.execute("revoke connect on database cbidr_test from public")
        node.execute("grant connect on database cbidr_test to citus_owner")
    with site.connect("doctor") as doctor, doctor.transaction():
        doctor.execute("set transaction read only")
        for _ in range(2):
            assert len(Client(doctor).knn("cases", like_vector=world.vector())) == 10


def test_a_search_notices_that_the_nodes_are_ahead_or_behind(site):
    world = site.fill(600)
    site.distribute()
    drain(site.robot)
    build_index(site.robot)
    with site.db.transaction():
        site.db.execute("set transaction isolation level repeatable read")
        site.db.execute("select from cases")  # takes the coordinator's snapshot, and none on the nodes
        with psycopg.connect(site.url, autocommit=True) as other:  # the next index numbers its profiles otherwise
            other.execute("update cases set age = 107 - age, smoker = not smoker")
            drain(site.robot)
            build_index(site.robot)
        world.check(5)
    site.db.execute("update cbidr_engine.descriptors set revision = revision + 1")
    with refused("55000", "lacks the last change"):
        world.client.knn("cases", like_vector=world.vector())


def test_upgrading_attaching_again_dropping_and_detaching(site):
    world = site.fill(300)
    site.distribute()
    drain(site.robot)
    site.distribute()
    before = site.db.execute(DISTRIBUTED).fetchall()
    for node in site.nodes():  # as if an earlier release had defined it
        node.execute("set citus.enable_ddl_propagation = off")
        node.execute("create or replace function cbidr_engine.chebyshev(a vector, b vector) returns float8 return 0.0")
    schema.upgrade(site.url_of("owner"))
    with site.connect("boss") as boss:
        client = Client(boss)
        assert client.knn("cases", like_vector=world.vector(), distance="chebyshev")[0].distance > 0
        client.attach("cases", clinical=["age", "sex"])
        assert site.db.execute(DISTRIBUTED).fetchall() == before
        client.submit("cases", "train", {"method": "probe"})
        drain(site.robot)
        build_index(site.robot)
        assert len(site.db.execute(DISTRIBUTED).fetchall()) == 2 * len(before)
        job = client.submit("cases", "check")
        drain(site.robot)
        assert client.result("cases", job)["sound"]
        assert client.search("cases", like_id=one(boss, "select max(id) from cases"), descriptor="probe")
        client.drop_descriptor("cases", "probe")
        assert site.db.execute(DISTRIBUTED).fetchall() == before
        client.detach("cases")
    assert site.db.execute(DISTRIBUTED).fetchall() == []
    for node in site.nodes():
        assert one(node, "select count(*) from pg_tables where schemaname = 'cbidr_store'") == 0


def test_what_cannot_be_kept_safe_is_refused(site):
    world = site.fill(20)
    for change, undo, naming in [
        ("alter table cases enable row level security", "alter table cases disable row level security", "row security"),
        ("grant create on schema public to public", "revoke create on schema public from public", "schema public"),
    ]:
        site.db.execute(change)
        with refused("0A000", naming):
            site.distribute()
        site.db.execute(undo)
    with refused("22023", "shards is 0"):
        site.distribute(shards=0)
    with site.connect("doctor") as doctor, pytest.raises(psycopg.errors.InsufficientPrivilege):
        Client(doctor).distribute("cases")
    site.distribute(shards=2)
    with refused("55000", "in 2 shards"):
        site.distribute(shards=3)
    site.db.execute("create table visits (id int); select create_distributed_table('visits', 'id')")
    site.db.execute("grant select on visits to citus_doctor")
    with site.connect("doctor") as doctor, refused("25001", "already used"), doctor.transaction():
        doctor.execute("table visits")
        Client(doctor).knn("cases", like_vector=world.vector())
    with site.connect("doctor") as doctor, refused("0A000", "repeatable read"):
        doctor.execute("set default_transaction_isolation = 'repeatable read'")
        Client(doctor).knn("cases", like_vector=world.vector())


def test_without_citus_it_is_refused(db):
    world = World(db, seed=1).create(1)
    with refused("55000", "Citus is not installed"):
        world.client.distribute("cases")
