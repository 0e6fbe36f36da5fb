"""The token, the checks on host and origin, the caps, and signing in as a database role."""

import io
import shutil
import ssl
import subprocess
import time

import psycopg
import pydicom
import pytest
from playwright.sync_api import expect
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.json import Jsonb

from cbidr_sql.errors import CbidrError
from cbidr_sql.viewer import sessions
from cbidr_sql.viewer.site import Site, site_for
from tests.support import orthanc
from tests.support.commands import error_of
from tests.support.engine import one, until
from tests.support.pictures import png
from tests.viewer.serving import ct_slice, free_port, serving

PASSWORD = "correct horse's battery"
CASES = {"collection": "cases"}


def test_every_route_but_the_way_in_needs_the_token(viewer, api):
    paths = api.get("openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if path != "/api/session"]
    assert len(routes) > 20
    for token in ("", "guess"):
        with viewer.api(token) as stranger:
            for method, path in routes:
                url = viewer.origin + path.format(upload=1, function="diagnose", kind="reading", number=1)
                assert stranger.request(method, url, params=CASES).status_code == 401, path


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "rebound.example"}, 421),
        ({"Host": "127.0.0.1.rebound.example"}, 421),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(api, headers, status):
    assert api.get("collections", headers=headers).status_code == status


def test_bodies_are_capped(api):
    assert api.post("uploads", params=CASES, content=bytes(2_000_001)).status_code == 413
    assert api.post("search", content=bytes(1_000_001)).status_code == 413
    assert api.post("uploads", params=CASES, content=iter([b"of no stated length"])).status_code == 411


def test_nothing_may_be_stored_or_framed(api, viewer):
    for response in (api.get(viewer.origin), api.get("picture", params=CASES | {"id": 1}), api.get("absent")):
        assert response.headers["cache-control"] == "no-store"
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]


def test_which_set_ups_need_a_login():
    assert site_for("::1", 8750, None, tls=False) == Site("http://[::1]:8750", login=False)
    assert site_for("192.0.2.1", 443, None, tls=True) == Site("https://192.0.2.1", login=True)
    proxied = site_for("127.0.0.1", 8750, "https://Viewer.example/", tls=False)
    assert proxied == Site("https://viewer.example", login=True)
    assert [proxied.answers_to(host) for host in ("viewer.example", "viewer.example:1", "localhost")] == [1, 0, 0]
    for host, url, naming in [
        ("192.0.2.1", None, "unencrypted"),
        ("127.0.0.1", "http://viewer.example", "unencrypted"),
        ("0.0.0.0", "http://localhost", "unencrypted"),
        ("0.0.0.0", None, "add --url"),
        ("127.0.0.1", "https://viewer.example/path", "no path"),
    ]:
        with pytest.raises(CbidrError, match=naming):
            site_for(host, 8750, url, tls=False)


def test_nobody_signs_in_to_the_embedded_server():
    assert "asks for no password" in error_of("serve", "--port=0", "--url=https://viewer.example")


@pytest.fixture(scope="module")
def operator_url(server, stocked_url):
    """The doctor sees the even cases without their remarks. The visitor is admitted without a password."""
    rules = server.data / "pg_hba.conf"
    rules.write_text("local all v_doctor,v_chief,v_root scram-sha-256\n" + rules.read_text())
    with psycopg.connect(stocked_url, autocommit=True) as db:
        for role in ("v_doctor", "v_chief", "v_visitor", "v_root superuser"):
            db.execute(f"create role {role} login password {psycopg.sql.quote(PASSWORD)} in role cbidr_reader")
        db.execute("""
            grant select (id, file, image, patient, finding, age, signs, tags) on cases to v_doctor;
            grant select on cases, scans to v_chief, v_visitor;
            create role v_operator login in role cbidr_worker;
            create role v_owner in role cbidr_admin;
            create role v_archivist;
            alter table cases enable row level security;
            create policy wards on cases using (current_user <> 'v_doctor' or id % 2 = 0);
            select pg_reload_conf()""")

    def asks_for_passwords():
        with psycopg.connect(stocked_url, user="v_chief", password=PASSWORD) as connection:
            return connection.pgconn.used_password

    until(asks_for_passwords)
    return make_conninfo(stocked_url, user="v_operator", password=PASSWORD)


@pytest.fixture(scope="module")
def clinic(operator_url, tmp_path_factory):
    port = free_port()
    options = f"--port={port}", f"--url=http://127.0.0.1:{port}", "--files-for=v_archivist"
    with serving(operator_url, tmp_path_factory.mktemp("clinic"), *options) as viewer:
        yield viewer
    assert viewer.log.read_text() == ""


def sign_in(viewer, role, password=PASSWORD, **options):
    with viewer.api(**options) as api:
        return api.post("session", json={"role": role, "password": password})


@pytest.mark.parametrize(
    ("role", "password"),
    [
        ("v_doctor", "wrong"),
        ("v_chief", ""),  # libpq would look for the operator's
        ("v_chief", "\0"),
        ("v_visitor", PASSWORD),
        ("postgres", "anything"),
        ("v_root", PASSWORD),
    ],
)
def test_who_is_not_let_in(clinic, role, password):
    assert sign_in(clinic, role, password).status_code == 401


def test_a_role_sees_only_what_it_may(clinic):
    answer = sign_in(clinic, "v_chief")
    assert "set-cookie" not in answer.headers
    assert PASSWORD not in sign_in(clinic, None).text
    with clinic.api(answer.json()) as chief, clinic.api(sign_in(clinic, "v_doctor").json()) as doctor:
        upload = chief.post("uploads", params=CASES, content=png(1)).json()
        for subject in ({"id": 1}, {"upload": upload}):
            for route in ("picture", "notes"):
                assert chief.get(route, params=CASES | subject).status_code == 200
                assert doctor.get(route, params=CASES | subject).status_code == 404
            assert doctor.post("uploads/part", params=CASES | subject, json={}).status_code == 404
        assert doctor.get("collections").json() == ["cases"]
        assert doctor.get("picture", params={"collection": "scans", "id": 1}).status_code == 403
        assert doctor.get("values", params=CASES | {"column": "remark"}).status_code == 404
        assert doctor.post("retry", params=CASES).status_code == 403
        cases = doctor.get("cases", params=CASES).json()
        assert [case["id"] for case in cases] == list(range(2, 31, 2))
        assert "remark" not in cases[0]["values"]
        doctor.delete("session")
        assert (doctor.get("collections").status_code, chief.get("collections").status_code) == (401, 200)


def check_who_may_follow(clinic, db, client, reference, allow, disallow):
    """The chief reads v_owner's table. `allow` and `disallow` are statements about the role in their braces."""
    db.execute("create table referring (id int primary key, image text); grant select on referring to v_chief")
    db.execute("insert into referring values (1, %s)", [reference])
    db.execute("alter table referring owner to v_owner")
    client.attach("referring", descriptors=["histogram"])
    case = {"collection": "referring", "id": 1}
    try:
        with clinic.api(sign_in(clinic, "v_chief").json()) as chief:

            def is_refused_for(role):
                answers = chief.get("picture", params=case), chief.post("uploads/part", params=case, json={})
                return all(a.status_code == 403 and f"role {role} " in a.json()["message"] for a in answers)

            assert is_refused_for("v_owner")
            db.execute(allow.format("v_owner"))
            assert chief.get("picture", params=case).json().get("units") == "HU"
            part = chief.post("uploads/part", params=case, json={"region": "0,0,9,9"}).json()
            kept = pydicom.dcmread(io.BytesIO(one(db, "select image from cbidr_engine.uploads where id = %s", part)))
            assert (kept.pixel_array[0, 40], "PatientID" in kept) == (1034, False)

            db.execute("grant update (image) on referring to v_chief")
            assert is_refused_for("v_chief")
            db.execute(allow.format("v_chief"))
            assert chief.get("picture", params=case).status_code == 200
            db.execute(disallow.format("v_owner"))
            assert is_refused_for("v_owner")
    finally:
        db.execute("select cbidr.detach('referring'); drop table referring")


@pytest.mark.skipif(not orthanc.INSTALLED, reason="Orthanc is not installed")
def test_who_sees_a_picture_from_a_pacs(clinic, server, db, client, tmp_path):
    file = ct_slice(1, StudyInstanceUID="1.2", SeriesInstanceUID="1.2.1", PatientID="p")
    with orthanc.running(tmp_path, server.url, "viewer_orthanc") as pacs:
        db.execute("select cbidr.register_pacs('main', %s, 'orthanc', %s, %s, index => %s)",
                   [pacs.url, orthanc.USER, orthanc.PASSWORD, Jsonb(conninfo_to_dict(pacs.index_url))])  # fmt: skip
        rights = "grant select on cbidr_pacs.main to {}", "revoke select on cbidr_pacs.main from {}"
        check_who_may_follow(clinic, db, client, f"pacs://main/{pacs.store(file)}", *rights)
        db.execute("select cbidr.drop_pacs('main')")


def test_who_sees_a_linked_file(clinic, db, client):
    file = clinic.log.with_name("slice.dcm")
    file.write_bytes(ct_slice(1, PatientID="p"))
    check_who_may_follow(clinic, db, client, str(file), "grant v_archivist to {}", "revoke v_archivist from {}")


def test_sessions_end_and_guessing_is_slowed(operator_url, monkeypatch):
    logins = sessions.LoginSessions(operator_url)
    token = logins.sign_in("v_doctor", PASSWORD, "here")
    session = logins.find(token)
    session.used = time.monotonic() - sessions.IDLE_SECONDS - 1
    with pytest.raises(sessions.NotSignedIn):
        logins.find(token)
    assert session.pool.closed

    monkeypatch.setattr(sessions, "MAX_FAILURES", 2)
    for refusal in (sessions.NotSignedIn, sessions.NotSignedIn, sessions.TooManyAttempts):
        with pytest.raises(refusal):
            logins.sign_in("v_doctor", "wrong", "here")
    assert logins.find(logins.sign_in("v_doctor", PASSWORD, "elsewhere")).role == "v_doctor"
    logins.close()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_https(operator_url, tmp_path):
    certificate, key, port = tmp_path / "certificate.pem", tmp_path / "key.pem", free_port()
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=viewer",
         "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key],
        check=True, capture_output=True,
    )  # fmt: skip
    options = f"--port={port}", f"--url=https://127.0.0.1:{port}", f"--certificate={certificate}", f"--key={key}"
    with serving(operator_url, tmp_path, *options) as viewer:
        assert sign_in(viewer, "v_doctor", verify=ssl.create_default_context(cafile=certificate)).status_code == 200


def test_signing_in_and_out_on_the_page(clinic, tab):
    tab.goto(f"{clinic.origin}/#collection=cases&id=4")
    tab.get_by_label("Role").fill("v_doctor")
    for password in ("wrong", PASSWORD):
        tab.get_by_label("Password").fill(password)
        tab.keyboard.press("Enter")
        if password == "wrong":
            expect(tab.locator("#gate-error")).to_contain_text("did not accept")
    faces = tab.locator("#results .face")
    expect(faces).to_have_count(12)  # though one clinical column is not the doctor's to read
    assert all(int(face.get_attribute("data-id")) % 2 == 0 for face in faces.all())
    own = tab.evaluate("sessionStorage.token")
    tab.goto(f"{clinic.origin}/#token={sign_in(clinic, 'v_chief').json()}")
    tab.wait_for_url(f"{clinic.origin}/")
    assert tab.evaluate("sessionStorage.token") == own
    assert tab.context.cookies() == []
    assert "horse" not in tab.evaluate("JSON.stringify([sessionStorage, localStorage, location])")
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_label("Password")).to_be_visible()
    expect(faces).to_have_count(0)
