"""The view of instances, and collections that follow it."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import psycopg
import pydicom
import pytest

from cbidr_sql.images.headers import read_header
from tests.support.engine import one, refused, until, work
from tests.support.orthanc import instance, uid
from tests.support.pacs import ROUTES
from tests.support.pictures import vectors


@pytest.mark.parametrize("route", ROUTES)
def test_real_files_are_described_as_if_they_were_in_the_table(hospital, db, client, shared_data, route):
    names = [
        "dicom/US1_J2KR.dcm",
        "dicom/emri_small_RLE.dcm",
        "lung-ct/dx-a0001/1-30.dcm",
        "lung-ct/lidc-0002/1-004.dcm",
    ]
    files = {pydicom.dcmread(shared_data / name).SOPInstanceUID: (shared_data / name).read_bytes() for name in names}
    db.execute("create table copies (id serial primary key, uid text, image bytea)")
    client.attach("copies")
    for known, file in files.items():
        hospital.orthanc.store(file)
        db.execute("insert into copies (uid, image) values (%s, %s)", [known, file])
    hospital.register(route)
    hospital.link(descriptors=["mobilenetv2"], clinical=["sex"])
    distances = db.execute("""
        select a.mobilenetv2 <-> b.mobilenetv2
        from cases join cbidr.cases_descriptors a using (id)
        join (copies join cbidr.copies_descriptors b using (id)) on uid = sop_instance_uid""").fetchall()
    assert distances == [(0,)] * len(files)
    assert one(db, "select max(length(image)) from cases") < 300
    age = one(db, "select age from cases where sop_instance_uid = %s", list(files)[2])
    assert age == (58 if route == "dicomweb" else None)  # it states an age and no birth date


@pytest.mark.parametrize("route", ["index", "dicomweb"])
def test_the_view_is_tidy(hospital, db, route):
    hospital.store(
        1, 1, PatientID="Müller_x%1", SpecificCharacterSet="ISO_IR 192", PatientSex="F", PatientBirthDate="19700305",
        BodyPartExamined="CHEST", AccessionNumber="a-1",
    )  # fmt: skip
    hospital.store(2, 1, PatientID="", PatientSex="", StudyDate="", PatientBirthDate="")
    hospital.register(route)
    hospital.link()
    columns = """
        patient_id, study_uid, series_uid, sop_instance_uid, accession_number, study_date, modality, body_part, sex, age
    """
    for relation in ("cbidr_pacs.main", "cases"):
        assert db.execute(f"select {columns} from {relation} order by study_uid").fetchall() == [
            ("Müller_x%1", uid(1), uid(1, 0, 0), uid(1, 1), "a-1", date(2020, 3, 4), "CR", "CHEST", "F", 49),
            (None, uid(2), uid(2, 0, 0), uid(2, 1), None, None, "CR", None, None, None),
        ]


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_age_and_sex_are_those_that_import_reads(db, pictures):
    random = np.random.default_rng(0)
    choices = {
        "PatientAge": ["", "", "", "000Y", "058Y", "007M", "000D", "12", "003W", "old"],
        "PatientBirthDate": ["", "19000101", "19600229", "20190305", "20200304", "20200231", "20191224", "19710304"],
        "StudyDate": ["", "20200304", "20210228", "20200303"],
        "PatientSex": ["", "F", "m", "Other", "U"],
    }
    query = "select age_at_study(%s, tag_date(%s), tag_date(%s)), tag_sex(%s)"
    db.execute("set search_path = cbidr_engine, public")
    for _ in range(120):
        tags = {name: str(random.choice(values)) for name, values in choices.items()}
        header = read_header(io.BytesIO(instance(pictures[0], 1, 1, **tags)))
        assert db.execute(query, list(tags.values())).fetchone() == (header.age, header.sex), tags


def test_registering_again_takes_no_table_of_the_users_with_it(hospital, db):
    hospital.register()
    hospital.register()
    db.execute("create foreign table changes (seq bigint) server cbidr_pacs_main")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        hospital.register()
    assert one(db, "select to_regclass('changes')") == "changes"


def test_the_index_does_the_joins_and_cannot_be_written(hospital, db):
    hospital.register()
    for condition in ("seq > 5", "patient_id = 'x' and modality = 'CT'"):
        plan = one(db, f"explain (format json) select * from cbidr_pacs.main where {condition}")[0]["Plan"]
        assert (plan["Node Type"], plan.keys() & {"Plans", "Filter"}) == ("Foreign Scan", set())
    for relation in ("main", "_1_resources"):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
            db.execute(f"delete from cbidr_pacs.{relation}")


@pytest.mark.parametrize("route", ROUTES)
def test_new_changed_and_deleted_instances_are_followed(hospital, db, route):
    hospital.fill()
    hospital.register(route)
    hospital.link(condition="modality = 'CR' -- not CT")
    ids = dict(db.execute("select sop_instance_uid, id from cases").fetchall())
    assert ids.keys() == hospital.stored_uids()

    hospital.store(4, 1, StudyDate=f"{date.today():%Y%m%d}")
    hospital.store(5, 1, Modality="CT")
    hospital.sync(quick=True)
    assert hospital.uids() == ids.keys() | {uid(4, 1)}

    hospital.delete(0, 1)
    hospital.store(0, 3, StudyDate="20100304")  # so the study's count stays the same
    for number in (1, 2):
        hospital.delete(1, number)
        hospital.delete(2, number)
    hospital.store(1, 1, PatientID="corrected")
    hospital.store(2, 1, Modality="CT")
    hospital.sync()
    assert hospital.uids() == {uid(0, 2), uid(0, 3), uid(1, 1), uid(4, 1)}
    assert one(db, "select id from cases where patient_id = 'corrected'") == ids[uid(1, 1)]
    assert hospital.problem() is None

    versions = "select array_agg(xmin::text order by id) from cases"
    before = one(db, versions)
    hospital.sync()
    assert one(db, versions) == before


def test_a_file_stored_again_is_described_again_and_no_other(hospital, db):
    hospital.fill(1)
    hospital.register()
    hospital.link(descriptors=["mobilenetv2"])
    before = vectors(db)
    hospital.store(0, 1, picture=500, StudyDate="20100304")
    hospital.store(0, 2, StudyDate="20100304")  # the same bytes
    hospital.proxy.paths.clear()
    hospital.sync(quick=True)
    changed = [id for id, vector in vectors(db).items() if not np.array_equal(vector, before[id])]
    assert changed == [one(db, "select id from cases where sop_instance_uid = %s", uid(0, 1))]
    assert len(hospital.proxy.paths) == 1


def test_a_uid_that_orthanc_holds_twice_is_one_steady_case(hospital, db):
    hospital.store(1, 1)
    hospital.store(2, 1, SOPInstanceUID=uid(1, 1))
    hospital.store(3, 1, Modality="SR")
    hospital.register("rest")
    hospital.link()
    hospital.sync()
    assert db.execute("select id, study_uid from cases").fetchall() == [(1, uid(2))]
    hospital.delete(2, 1)
    hospital.sync()
    assert db.execute("select id, study_uid from cases").fetchall() == [(1, uid(1))]


def test_labels_and_clinical_data_come_from_another_linked_table(hospital, db, client, new_database):
    hospital.fill()
    hospital.register()
    with psycopg.connect(new_database("template0"), autocommit=True) as ris:
        ris.execute("create table reports (study_uid text, finding text, age int, notes text)")
        ris.execute("insert into reports values (%s, 'mass', 61, 'private'), (%s, 'none', 35, '')", [uid(0), uid(1)])
        db.execute(f"""
            create server ris foreign data wrapper postgres_fdw
                options (host '{ris.info.host}', dbname '{ris.info.dbname}');
            create user mapping for current_user server ris options (user '{ris.info.user}');
            import foreign schema public from server ris into public""")
        link = {"joined": "reports", "join_on": ["study_uid"], "label": "finding", "clinical": ["age", "sex"]}
        hospital.link(condition="finding is not null", **link)
        cases = "select distinct study_uid, finding, age from cases order by 1"
        assert db.execute(cases).fetchall() == [(uid(0), "mass", 61), (uid(1), "none", 35)]
        assert "notes" not in one(db, "select to_jsonb(cases) from cases")
        facts = client.collections("cases")[0]
        assert (facts["label"], facts["patient"], facts["series"]) == ("finding", "patient_id", "series_uid")

        db.execute("alter table cases add remark text default 'mine'")
        ris.execute("update reports set finding = 'cyst', study_uid = %s where age = 61", [uid(2)])
        hospital.sync()
        assert db.execute(cases).fetchall() == [(uid(1), "none", 35), (uid(2), "cyst", 61)]

        db.execute("create schema mine; create table mine.reports (); set search_path = mine, public")
        hospital.link(condition="finding = 'cyst'", joined="public.reports", join_on=["study_uid"])
        kept = "select finding, age, remark from cases"
        assert db.execute(kept).fetchall() == [("cyst", 61, "mine")] * 2

        ris.execute("truncate reports")  # as while it is loaded again
        hospital.sync()
        assert (db.execute(kept).fetchall(), "no instance" in hospital.problem()) == ([("cyst", 61, "mine")] * 2, True)


@pytest.fixture
def own_view(hospital, db):
    """Another PACS's table of images, behind a view of the user's."""
    db.execute("""
        create table images (key bigint, study int, number int);
        create view instances as
        select 'p' || study as patient_id, '2.25.7.' || study as study_uid, '2.25.7.' || study || '.0.0' as series_uid,
               '2.25.7.' || study || '.' || number as sop_instance_uid, null as accession_number, null as study_date,
               'CR' as modality, null as body_part, null as sex, 40 as age, key as seq, null as version
        from images""")
    hospital.register("view", instances="instances")


@pytest.mark.usefixtures("own_view")
def test_a_number_that_commits_late_is_taken(hospital, db):
    db.execute("insert into images values (1000, 0, 1), (1010, 0, 2)")
    hospital.link()
    db.execute("insert into images values (1005, 0, 3), (3, 0, 4)")
    hospital.sync(quick=True)
    assert hospital.uids() == {uid(0, 1), uid(0, 2), uid(0, 3)}
    hospital.sync()  # the one beyond the overlap
    assert hospital.uids() == hospital.uids("instances")


@pytest.mark.usefixtures("own_view")
def test_many_pages_and_a_rebuilt_index(hospital, db):
    db.execute("insert into images select 3 * n, n / 10, n from generate_series(1, 10_500) n")
    hospital.link(condition="sop_instance_uid like '%77'")
    cases = "select array_agg(id order by sop_instance_uid) from cases"
    assert len(before := one(db, cases)) == 105
    db.execute("update images set key = 10_501 - number")
    hospital.sync()
    assert (one(db, cases), hospital.problem()) == (before, None)
    db.execute("insert into images values (10_502, 5000, 77)")
    hospital.sync(quick=True)
    assert uid(5000, 77) in hospital.uids()


@pytest.mark.usefixtures("own_view")
def test_rows_move_to_another_pacs_and_those_that_it_lacks_stay(hospital, db):
    db.execute("insert into images values (1000, 0, 1), (1001, 0, 2)")
    hospital.link()
    hospital.store(0, 1)
    hospital.register("dicomweb", name="newer")
    hospital.link(pacs="newer")
    places = "select array_agg(split_part(image, '/', 3) order by id) from cases"
    assert (one(db, places), hospital.problem()) == (["newer", "main"], None)


@pytest.mark.parametrize("route", ["index", "dicomweb"])
def test_a_page_is_read_without_sorting_all_later_ones(hospital, db, route):
    hospital.register(route)
    plans = []
    db.add_notice_handler(lambda notice: plans.append(notice.message_primary))
    db.execute("""
        load 'auto_explain';
        set auto_explain.log_min_duration = 0; set auto_explain.log_nested_statements = on;
        set auto_explain.log_level = notice; set search_path = cbidr_engine""")
    db.execute("select page_after('main', 0)")
    (plan,) = [plan for plan in plans if "array_agg" in plan]
    assert "Sort" not in plan


def test_an_unknown_schema_is_refused_and_dicomweb_takes_over(hospital, db, new_database):
    hospital.fill()
    other = psycopg.conninfo.conninfo_to_dict(new_database("template0"))
    with refused("0A000", "it is not Orthanc's"):
        hospital.register(index=other)
    hospital.register()
    hospital.link()
    before = db.execute("select id, sop_instance_uid from cases order by id").fetchall()
    with psycopg.connect(hospital.orthanc.index_url, autocommit=True) as index:
        index.execute("update globalproperties set value = '99' where property = 4")
        try:
            with refused("0A000", "revision 99"):
                hospital.register(name="second")
            hospital.sync()
            assert "revision 99" in hospital.problem()
            hospital.register("dicomweb")
            hospital.sync()
        finally:
            index.execute("update globalproperties set value = '1' where property = 4")
    assert db.execute("select id, sop_instance_uid from cases order by id").fetchall() == before
    assert (hospital.problem(), one(db, "select count(*) from pg_foreign_server")) == (None, 0)


def test_mistakes_are_named_and_leave_nothing(hospital, db):
    db.execute("create table taken (id int primary key, image bytea); create view thin as select '' as study_uid")
    for state, naming, arguments in [
        ("22023", "Main PACS", {"name": "Main PACS"}),
        ("22023", "plain address", {"url": "file:///etc"}),
        ("22023", "wado", {"api": "wado"}),
        ("22023", "needs Orthanc's index", {"api": "orthanc", "index": None}),
        ("22023", "credentials", {"password": None}),
        ("42703", "sop_instance_uid", {"index": None, "instances": "thin"}),
        ("08006", "cannot be reached", {"index": {"host": db.info.host, "dbname": "absent"}}),
    ]:
        with refused(state, naming):
            hospital.register(**arguments)
    hospital.register()
    for state, naming, arguments in [
        ("42704", "other", {"pacs": "other"}),
        ("42P07", "taken", {"collection": "taken"}),
        ("22023", "join", {"joined": "thin"}),
        ("42703", "patient_id", {"joined": "thin", "join_on": ["patient_id"]}),
        ("42703", "finding", {"label": "finding"}),
    ]:
        with refused(state, naming):
            hospital.link(**arguments)
    assert one(db, "select to_regclass('cases')") is None


def test_a_link_is_replaced_while_a_step_is_under_way(hospital, db):
    hospital.fill(1)
    hospital.register()
    hospital.link(condition="(select pg_advisory_xact_lock(7)) is not null")
    waiting = "select count(*) from pg_locks where not granted"
    with psycopg.connect(hospital.url, autocommit=True) as gate, ThreadPoolExecutor(2) as pool:
        gate.execute("select pg_advisory_lock(7)")
        hospital.call("sync_pacs", collection="cases")
        working = pool.submit(work, hospital.url)
        until(lambda: one(gate, waiting))
        linking = pool.submit(hospital.call, "link_pacs", collection="cases", pacs="main", condition="false")
        until(lambda: one(gate, waiting) == 2 or linking.done())
        gate.execute("select pg_advisory_unlock(7)")
        linking.result()
        working.result()
    work(hospital.url)
    assert (hospital.uids(), hospital.problem()) == (set(), None)


def test_unlinking_dropping_and_restoring(hospital, db, server, new_database):
    hospital.fill(1)
    hospital.register()
    hospital.link()
    hospital.link(collection='"Odd ""name"')
    restored = new_database("template0")
    dump = subprocess.check_output([server.programs / "pg_dump", hospital.url])
    subprocess.run([server.programs / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored], input=dump, check=True)
    hospital.store(3, 1)
    with psycopg.connect(restored, autocommit=True) as copy:
        copy.execute("select cbidr.sync_pacs('cases')")
        work(restored)
        assert one(copy, "select count(*) from cases") == 3

    with refused("2BP01", "cases"):
        hospital.call("drop_pacs", name="main")
    hospital.call("unlink_pacs", collection="cases")
    with refused("42704", "not linked"):
        hospital.sync()
    db.execute('drop table "Odd ""name"')
    hospital.call("drop_pacs", name="main")
    left = (
        "select count(*) from pg_class where relnamespace in ('cbidr_pacs'::regnamespace, 'cbidr_links'::regnamespace)"
    )
    assert (one(db, left), len(hospital.uids())) == (0, 2)
