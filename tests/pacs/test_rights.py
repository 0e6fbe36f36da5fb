"""Who may register, link and read, where requests go, and where credentials do not."""

import logging
import traceback

import httpx
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.database import schema
from cbidr_sql.images.errors import ImageError
from cbidr_sql.pacs.archive import Archive, PacsUnavailable
from cbidr_sql.sources import Source, open_source
from cbidr_sql.sources.rows import read_row
from tests.support.engine import one, refused, work
from tests.support.orthanc import PASSWORD, USER, uid
from tests.support.pacs import proxy_to

ROLES = {"linker": "cbidr_admin", "stranger": "cbidr_admin", "student": "cbidr_reader", "fetcher": "cbidr_worker"}
PATH = f"{uid(0)}/{uid(0, 0, 0)}/{uid(0, 1)}"


@pytest.fixture(scope="module", autouse=True)
def _roles(server):
    with psycopg.connect(server.url, autocommit=True) as admin:
        for name, group in ROLES.items():
            admin.execute(f"create role {name} login in role {group}")
        if admin.info.server_version < 170000:
            admin.execute("grant linker to fetcher")


@pytest.fixture
def allowed(hospital, db):
    """The linker, who is allowed the PACS, is the current role."""
    hospital.fill(2)
    hospital.register(index_password="index-secret")
    db.execute("grant create on schema public to linker, stranger; grant select on cbidr_pacs.main to linker")
    db.execute("set role linker")
    return hospital


def source_of(db, table, id):
    return read_row(db, one(db, "select cbidr_engine.source_sql(cbidr_engine.collection_of(%s))", table), id)


@pytest.mark.parametrize("route", ["index", "dicomweb"])
def test_plain_roles_link_and_work(allowed, db, route):
    db.execute("reset role")
    allowed.register(route)
    db.execute("set role linker")
    allowed.url = make_conninfo(allowed.url, user="fetcher")
    allowed.link()
    if route == "index":  # rows that fail while the grant is gone are read again
        allowed.call("add_descriptor", collection="cases", name="mobilenetv2")
        db.execute("reset role; revoke select on cbidr_pacs.main from linker")
        work(allowed.url)
        assert one(db, "select failed from cbidr.status") == 4
        db.execute("grant select on cbidr_pacs.main to linker; set role linker")
    allowed.delete(0, 1)
    allowed.sync()
    assert (allowed.uids(), allowed.problem()) == (allowed.stored_uids(), None)
    assert db.execute("select described from cbidr.status").fetchall() == [(3,)] * (route == "index")


def test_only_an_administrator_registers_and_only_the_allowed_link(allowed, db):
    allowed.link()
    with refused("42501", "may not register"):
        allowed.register(name="mine")
    for statement in ("update cbidr_engine.archives set url = ''", "update cbidr_engine.links set archive = 2"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute(statement)
    db.execute("set role stranger")
    with refused("42501", 'PACS "main"'):
        allowed.link(collection="mine")
    with refused("42501", "cases"):
        allowed.sync()
    for relation in ("cbidr.pacs", "cbidr.pacs_links", "cbidr_engine.links", "cbidr_engine.listed_instances"):
        assert db.execute(f"table {relation}").fetchall() == []

    db.execute("reset role; revoke select on cbidr_pacs.main from linker")
    allowed.store(3, 1)
    allowed.sync()
    assert ("lacks SELECT" in allowed.problem(), len(allowed.uids())) == (True, 4)


def test_a_table_of_ones_own_reaches_only_an_allowed_pacs(allowed, db, client):
    for role in ("stranger", "linker"):
        db.execute(f"set role {role}; create table {role} (id int primary key, image text)")
        db.execute(f"insert into {role} values (1, 'pacs://main/{PATH}'), (2, 'pacs://other/{PATH}')")
        client.attach(role)
    db.execute("reset role")
    work(allowed.url)
    failures = [(row["collection"], row["id"]) for row in client.failures() if "lacks SELECT" in row["cause"]]
    assert failures == [("linker", 2), ("stranger", 1), ("stranger", 2)]
    assert len(allowed.proxy.paths) == 1


def test_a_reference_cannot_leave_its_path(proxy):
    archive = Archive("main", proxy.url + "/dicom-web", "dicomweb", USER, PASSWORD)
    for tail in [
        "../../system",
        "1/../1",
        "1/%2e%2e/1",
        "1/2/3?x=1",
        "1/2/3/4",
        "1//3",
        "1/2/3\n",
        "1/2/.",
        "",
        "1/2",
        "1",
    ]:
        with pytest.raises(ImageError, match="reference"):
            open_source(Source(f"pacs://main/{tail}", archive=archive), [])
    assert proxy.paths == []


def test_neither_a_redirect_nor_a_proxy_setting_is_followed(hospital, monkeypatch):
    hospital.store(0, 1)
    source = Source(
        f"pacs://main/{PATH}", archive=Archive("main", hospital.proxy.url + "/dicom-web", "dicomweb", USER, PASSWORD)
    )
    with proxy_to(hospital.orthanc.url) as bystander:
        monkeypatch.setenv("http_proxy", bystander.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert open_source(source, [])
        hospital.proxy.fault = lambda path, *_: httpx.Response(307, headers={"location": bystander.url + path})
        with pytest.raises(PacsUnavailable, match="redirects"):
            open_source(source, [])
    assert bystander.paths == []


def test_the_owners_code_runs_as_the_owner_and_leaves_nothing_behind(allowed, db):
    """The worker here is a superuser."""
    db.execute("""
        create table seen (place text, role name);
        create function note(place text) returns boolean language sql as $$
            insert into public.seen values (place, current_user);
            select set_config('statement_timeout', '1', false) is not null $$;
        create function noting() returns trigger language plpgsql
            as $$ begin perform public.note('trigger'); return null; end $$;
        create view reports as select 'CR' as modality, note('join') as finding""")
    allowed.link(condition="note('condition')", joined="reports", join_on=["modality"], label="finding")
    db.execute("create trigger noting after insert on cases execute function noting()")
    allowed.sync()
    expected = {(place, "linker") for place in ("condition", "join", "trigger")}
    assert (set(db.execute("table seen")), allowed.problem()) == (expected, None)

    db.execute(
        "create constraint trigger late after insert on cases initially deferred for each row execute function noting()"
    )
    allowed.store(3, 1)
    allowed.sync()
    assert (set(db.execute("table seen")), "deferred trigger" in allowed.problem()) == (expected, True)

    db.execute(
        "reset role; truncate seen; alter table cases owner to stranger; grant select on cbidr_pacs.main to stranger"
    )
    db.execute("grant all on cases to linker")
    allowed.sync()
    assert (db.execute("table seen").fetchall(), "another owner" in allowed.problem()) == ([], True)


def test_a_reader_sees_pictures_with_an_account_of_their_own(allowed, db, tmp_path, monkeypatch):
    allowed.link()
    db.execute("grant select on cases to student; reset role")
    picture = open_source(source_of(db, "cases", 1), [])
    db.execute("set role student")
    source = source_of(db, "cases", 1)
    assert source.archive == Archive("main", allowed.proxy.url + "/dicom-web", "dicomweb")
    quoted = PASSWORD.replace('"', '\\"')
    (tmp_path / ".netrc").write_text(f'machine 127.0.0.1 login {USER} password "{quoted}"')
    (tmp_path / ".netrc").chmod(0o600)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (open_source(source, []).display == picture.display).all()


def test_a_role_that_bypasses_row_security_gets_no_credentials(allowed, db):
    allowed.link()
    db.execute("reset role; create role auditor bypassrls in role cbidr_reader; grant select on cases to auditor")
    db.execute("set role auditor")
    assert source_of(db, "cases", 1).archive == Archive("main", allowed.proxy.url + "/dicom-web", "dicomweb")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute("table cbidr_engine.archive_secrets")


def test_credentials_show_nowhere(allowed, db, caplog):
    caplog.set_level(logging.DEBUG)
    db.execute("reset role")
    allowed.register(password="wrong-secret", index_password="index-secret")
    db.execute("set role linker")
    allowed.link(descriptors=["mobilenetv2"])
    assert "refused the credentials" in one(db, "select problem from cbidr.status")
    shown = [str(db.execute("table pg_user_mappings").fetchall())]
    relations = """
        select oid::regclass from pg_class
        where relkind in ('r', 'v') and relnamespace::regnamespace::text like 'cbidr%'
          and has_table_privilege(oid, 'select')"""
    shown += [
        str(db.execute(f"select t::text from {name} t").fetchall()) for (name,) in db.execute(relations).fetchall()
    ]

    db.execute("reset role")
    shown += [str(db.execute("table cbidr.pacs").fetchall()), repr(source := source_of(db, "cases", 1))]
    with pytest.raises(PacsUnavailable) as caught:
        open_source(source, [])
    shown += traceback.format_exception(caught.value)
    for arguments in (
        {"url": "http://me:url-secret@127.0.0.1/"},
        {"index": {"hots": "x"}},
        {"index": {"password": "a-secret"}},
    ):
        with pytest.raises(psycopg.Error) as refusal:
            allowed.register(index_password="index-secret", **arguments)
        shown.append(refusal.value.pgresult.error_message.decode())
    assert [text for text in [*shown, caplog.text] if "-secret" in text] == []


def test_a_token_is_sent_as_one(hospital):
    hospital.register("dicomweb", username=None, password=None, token="abc.def")
    hospital.link()
    assert hospital.proxy.last_headers["authorization"] == "Bearer abc.def"


def test_a_plain_installer_needs_postgres_fdw_only_for_the_index(hospital, new_database):
    empty = new_database("template0")
    with psycopg.connect(empty, autocommit=True) as admin:
        admin.execute("create role installer login in role cbidr_worker; create extension vector")
        admin.execute(f"alter database {admin.info.dbname} owner to installer")
    hospital.url = make_conninfo(empty, user="installer")
    schema.upgrade(hospital.url)
    hospital.fill(1)
    with psycopg.connect(hospital.url, autocommit=True) as hospital.db:
        with refused("55000", "postgres_fdw"):
            hospital.register("index")
        hospital.register("dicomweb")
        hospital.link()
        assert hospital.uids() == hospital.stored_uids()
