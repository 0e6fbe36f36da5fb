"""Annotations and readings in SQL: what is stored, and who sees it."""

import psycopg
import pytest

from tests.support.engine import one, refused
from tests.support.pictures import png


@pytest.fixture(scope="module", autouse=True)
def _roles(server):
    with psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute("create role ann in role cbidr_reader; create role bob in role cbidr_reader")


@pytest.fixture
def db(url):
    """Ann sees both rows, and Bob the first."""
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("""
            create table cases (id int primary key, image bytea, finding text);
            insert into cases values (1, '', 'cyst'), (2, '', 'mass');
            select cbidr.attach('cases', label => 'finding', descriptors => '{histogram}');
            grant select on cases to ann, bob;
            alter table cases enable row level security;
            create policy wards on cases using (current_user = 'ann' or id = 1);
            set role ann;
            select cbidr.annotate('cases', id, '1,2,30,40', 'edge'),
                   cbidr.record_reading('cases', id, 'fibroadenoma', '{"BI-RADS": "3"}', 'A. N.') from cases""")
        yield db


def seen(db, role):
    db.execute(f"set role {role}")
    return [one(db, f"select array(select id from cbidr.{view} order by 1)") for view in ("annotations", "readings")]


def test_a_reading_has_who_and_when_and_leaves_the_label(db):
    query = """select diagnosis, findings, author, signature, made > now() - interval '1 hour', finding
               from cbidr.readings join cases using (id) where id = 1"""
    assert db.execute(query).fetchall() == [("fibroadenoma", {"BI-RADS": "3"}, "ann", "A. N.", True, "cyst")]


@pytest.mark.parametrize(
    ("given", "stored"),
    [("1,2,30,40", "(30,40),(1,2)"), ("<(5,6),7>", "<(5,6),7>"), ("0,0,9,0,9,9", "((0,0),(9,0),(9,9))")],
)
def test_shapes(db, given, stored):
    number = one(db, "select cbidr.annotate('cases', 1, %s)", given)
    assert one(db, "select region from cbidr.annotations where annotation = %s", number) == stored


def test_notes_show_only_with_their_row(db):
    assert seen(db, "ann") == [[1, 2], [1, 2]]
    assert seen(db, "bob") == [[1], [1]]
    with refused("P0002", "2"):
        db.execute("select cbidr.annotate('cases', 2, '1,1,1')")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute("insert into cbidr_engine.readings (collection, id, findings) values (1, 2, '{}')")
    db.execute("reset role; revoke select on cases from bob; grant select (id, image) on cases to bob")
    assert seen(db, "bob") == [[1], []]  # a reading tells what the label does
    db.execute("reset role; delete from cases where id = 1")
    assert seen(db, "ann") == [[2], [2]]


def test_only_the_author_writes_or_removes_a_note(db):
    db.execute("set role bob")
    with refused("P0002", "reading 1"):
        db.execute("select cbidr.drop_reading('cases', 1)")
    assert db.execute("delete from cbidr_engine.annotations").rowcount == 0
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute("insert into cbidr_engine.readings (collection, id, findings, author) values (1, 1, '{}', 'ann')")
    db.execute("set role ann; select cbidr.drop_reading('cases', 1), cbidr.drop_annotation('cases', 2)")
    assert seen(db, "ann") == [[1], [2]]


def test_a_note_on_a_file_is_private_and_outlives_its_upload(db):
    upload = one(db, "select cbidr_engine.submit_upload('cases', %b, null, null, null)", png(1))
    db.execute("select cbidr.record_reading('cases', upload => %s, diagnosis => 'cyst')", [upload])
    db.execute("reset role; delete from cbidr_engine.uploads; set role ann")
    assert one(db, "select diagnosis from cbidr.readings where sha256 = sha256(%b)", png(1)) == "cyst"
    assert seen(db, "bob") == [[1], [1]]


def test_wrong_notes_are_refused(db):
    for call, state, naming in [
        ("annotate('cases', 1, '1,2')", "22P02", "1,2"),
        ("annotate('cases', 1, 'nan,1,2')", "22P02", "nan"),
        ("annotate('cases', 1)", "22P02", "region"),
        ("annotate('cases', 1, '1,1,1', frame => 0)", "22023", "0"),
        ("annotate('cases', 1, '1,1,1', repeat('x', 20001))", "54000", "20001"),
        ("annotate('cases', region => '1,1,1')", "22023", "one image"),
        ("record_reading('cases', 1, ' ')", "22023", "empty"),
        ("record_reading('cases', 1, findings => '[1]')", "22023", "[1]"),
    ]:
        with refused(state, naming):
            db.execute(f"select cbidr.{call}")
