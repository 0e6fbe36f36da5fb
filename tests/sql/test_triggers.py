"""Whatever is done to the table works or gets a clear error; nothing leaves a wrong answer."""

import psycopg
import pytest

from cbidr_sql.client import Client
from tests.support.engine import build_index, drain, one, refused


@pytest.fixture(params=["plain", "indexed"])
def cases(request, db, url, client):
    db.execute("create type grade as enum ('low', 'high')")
    db.execute("create table cases (id int primary key, v vector(1), sex text, grade grade, note text)")
    db.execute("insert into cases select n, array[n], 'f', 'low' from generate_series(1, 100) n")
    client.attach("cases", embedding="v", clinical=["sex", "grade"])
    drain(url)
    if request.param == "indexed":
        build_index(url)


def nearest(client, table="cases", k=3):
    return [row.id for row in client.knn(table, like_vector=[0], k=k)]


def test_each_kind_of_write(db, url, client, cases):
    db.execute("delete from cases where id = 1")
    db.execute("update cases set v = '[0.5]' where id = 3")
    db.execute("insert into cases values (2, '[500]') on conflict (id) do update set v = excluded.v")
    db.execute("merge into cases using (values (4)) as x(id) on cases.id = x.id when matched then delete")
    with db.cursor().copy("copy cases (id, v) from stdin") as copy:
        copy.write_row([200, "[0.1]"])
    assert nearest(client) == [5, 6, 7]
    drain(url)
    assert nearest(client) == [200, 3, 5]


def test_each_key_that_a_write_touches_is_logged_once(db, url, client):
    db.execute("create table cases (id int unique, v vector(1), age int)")
    client.attach("cases", key="id", embedding="v", clinical=["age"])
    drain(url)
    for statement, logged in [
        ("insert into cases values (1), (null)", [(1, "row")]),
        ("update cases set age = 50", [(1, "details")]),
        ("update cases set id = id + 1", [(1, "row"), (2, "row")]),
        ("update cases set id = case when id is null then 3 end", [(2, "row"), (3, "row")]),
        ("delete from cases", [(3, "row")]),
        ("truncate cases", [(None, "all")]),
    ]:
        db.execute(statement)
        assert sorted(db.execute("delete from cbidr_store.log_1 returning id, change")) == logged


def test_a_clinical_change_shows_at_once(db, client, cases):
    db.execute("update cases set sex = 'm' where id = 50")
    assert client.search("cases", like_vector=[0], clinical={"sex": "m"}, weights=[1, 99])[0].id == 50


def test_a_write_that_changes_nothing_relevant_keeps_the_descriptor(db, client, cases):
    db.execute("update cases set note = 'x', v = v, id = id")
    assert nearest(client) == [1, 2, 3]


def test_truncate(db, url, client, cases):
    db.execute("truncate cases; insert into cases values (1, '[7]')")
    assert nearest(client) == client.search("cases", like_vector=[0]) == []
    drain(url)
    assert [(row.id, row.distance) for row in client.knn("cases", like_vector=[0])] == [(1, 7)]


def test_a_change_made_by_a_before_trigger(db, url, client, cases):
    db.execute("create function far() returns trigger language plpgsql as $$begin new.v = '[999]'; return new; end$$")
    db.execute("create trigger far before update on cases for each row execute function far()")
    db.execute("update cases set note = 'x' where id = 1")
    assert nearest(client) == [2, 3, 4]


def test_writes_in_replica_mode(db, client, cases):
    db.execute("set session_replication_role = replica; delete from cases where id = 1")
    assert nearest(client) == [2, 3, 4]


def test_renaming_the_table_and_its_columns(db, url, client, cases):
    db.execute("create schema lab; alter table cases set schema lab; alter table lab.cases rename to moved")
    for old, new in [("id", "number"), ("v", "w"), ("sex", "gender"), ("note", "id")]:
        db.execute(f"alter table lab.moved rename {old} to {new}")
    db.execute("insert into lab.moved (number, w, gender, id) values (200, '[0.1]', 'm', '1')")
    drain(url)
    assert nearest(client, "lab.moved") == [200, 1, 2]
    assert client.search("lab.moved", like_id=1, k=1)[0].terms == {"gender": 0, "grade": 0}


def test_renaming_an_enum_label(db, url, client, cases):
    db.execute("update cases set grade = 'high' where id > 90")
    drain(url)
    before = client.search("cases", like_id=95)
    db.execute("alter type grade rename value 'high' to 'severe'")
    assert client.search("cases", like_id=95) == before


@pytest.mark.parametrize("change", ["drop column sex", "alter v type vector(1) using array[0]"])
def test_postgresql_guards_the_columns_in_use(db, cases, change):
    with pytest.raises(psycopg.Error, match="trigger"):
        db.execute(f"alter table cases {change}")


def test_dropping_a_column_by_force(db, url, client, cases):
    db.execute("alter table cases drop column sex cascade")
    with refused("55000", "dropped"):
        nearest(client)
    client.attach("cases", embedding="v", clinical=["grade"])
    drain(url)
    assert nearest(client) == [1, 2, 3]


@pytest.mark.parametrize("enable", [None, "enable trigger all", "enable always trigger cbidr_embedding"])
def test_a_disabled_trigger(db, url, client, cases, enable):
    db.execute("alter table cases disable trigger cbidr_embedding; update cases set v = '[999]' where id = 1")
    if enable:
        db.execute(f"alter table cases {enable}")
    drain(url)
    for ask in (lambda: nearest(client), lambda: db.execute("table cbidr.cases_descriptors")):
        with refused("55000", "disabled"):
            ask()
    assert "disabled" in client.status()[0]["problem"]
    client.attach("cases")
    assert nearest(client) == []
    drain(url)
    assert nearest(client) == [2, 3, 4]
    assert client.collections()[0]["clinical"] == ["sex", "grade"]


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        ("create table child () inherits (cases)", "inheritance"),
        ("alter table cases set unlogged", "unlogged"),
        ("alter table cases drop constraint cases_pkey", "unique"),
    ],
)
def test_a_table_that_can_no_longer_be_followed(db, client, cases, change, naming):
    db.execute(change)
    with refused("55000", naming):
        nearest(client)


STORED = "select count(*) from pg_class where relnamespace = 'cbidr_store'::regnamespace or relname ~ '_descriptors'"


def test_dropping_the_table(db, url, client, cases):
    db.execute("drop table cases")
    assert client.collections() == client.status() == client.failures() == []
    db.execute("create table cases (id int primary key, v vector(1))")
    with refused("42704", "not attached"):
        nearest(client)
    drain(url)
    assert one(db, STORED) == 0


def test_detach_leaves_only_the_rows(db, client, cases):
    client.detach("cases")
    assert one(db, STORED) == one(db, "select count(*) from pg_trigger where tgrelid = 'cases'::regclass") == 0
    assert one(db, "select count(*) from pg_proc where pronamespace = 'cbidr_store'::regnamespace") == 0
    assert one(db, "select count(*) from cases") == 100


def test_attaching_again_changes_the_attributes_and_keeps_the_descriptors(db, url, client, cases):
    client.attach("cases", clinical=["note", "sex"], coding={"sex": {"weight": 3}})
    found = client.search("cases", like_vector=[0], clinical={"note": "x", "sex": "m"}, k=1)
    assert (found[0].id, found[0].clinical_distance) == (1, 3.5)
    db.execute("alter table cases drop column grade")


def test_odd_identifiers(db, url, client):
    table = '"S p"."it\'s; ""odd"" %s $body$"'
    names = ["Key %I $1", "v'; --", "select", "s.d\n€", "id"]
    columns = [f'"{name}"' for name in names]
    db.execute('create schema "S p"')
    db.execute("create table {} ({} int8 unique, {} vector(1), {} text, {} int, {} text)".format(table, *columns))
    client.attach(table, key=names[0], embedding=names[1], clinical=names[2:4], patient=names[4])
    db.execute(f"insert into {table} select nullif(n, 9), array[n], 'x', n / 50, n from generate_series(1, 99) n")
    drain(url)
    for _ in range(2):
        found = client.search(table, like_id=8, k=2, filter={names[2]: ["x", "'); drop"]}, group_by="patient")
        assert [(row.id, row.terms) for row in found] == [(id, {names[2]: 0, names[3]: 0}) for id in (7, 6)]
        build_index(url)
    assert one(db, f"select count(*) from {client.collections()[0]['descriptor_view']}") == 98


def test_an_older_snapshot_survives_attaching_again(db, url, client, cases):
    db.execute("update cases set sex = 'm' where id > 95")
    with psycopg.connect(url) as reader:
        reader.execute("set transaction isolation level repeatable read; select 1")
        client.attach("cases", clinical=["sex"])
        assert nearest(Client(reader)) == [1, 2, 3]


def test_naming_a_label_keeps_the_index_and_a_lost_trigger_keeps_the_roles(db, url, client, cases):
    indexed = client.status()[0]["indexed"]
    client.attach("cases", label="note")
    assert client.status()[0]["indexed"] == indexed
    client.attach("cases", patient="sex")
    db.execute("alter table cases drop column note cascade")
    client.attach("cases")
    kept = client.collections()[0]
    assert [kept[role] for role in ("embedding", "clinical", "patient", "label")] == [
        "v",
        ["sex", "grade"],
        "sex",
        None,
    ]


def test_a_generated_column_that_gets_a_new_expression(db, url, client):
    if db.info.server_version < 170000:
        pytest.skip("SET EXPRESSION came with PostgreSQL 17")
    db.execute("create table cases (id int primary key, v vector(1) generated always as (array[id]) stored)")
    db.execute("insert into cases select generate_series(1, 5)")
    client.attach("cases", embedding="v")
    drain(url)
    db.execute("alter table cases alter v set expression as (array[9 - id])")
    with refused("55000", "generated column"):
        nearest(client)
    client.attach("cases")
    drain(url)
    assert nearest(client) == [5, 4, 3]


def test_a_table_made_anew_gets_its_view_back(db, url, client, cases):
    db.execute("drop table cases; create table cases (id int primary key, v vector(1))")
    client.attach("cases", embedding="v")
    assert db.execute("table cbidr.cases_descriptors").fetchall() == []
