"""A user's own distance never runs with another's rights."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from cbidr_sql.client import Client
from tests.operations.furnishing import QUERY_VECTOR, as_role
from tests.support.engine import one, refused, work

CALLS = [
    "cbidr.knn('cases', like_id => 1, distance => 'gap')",
    "cbidr.search('cases', like_id => 1, distance => 'gap')",
    "cbidr.within('cases', like_id => 1, radius => 1, distance => 'gap')",
    "cbidr.diverse('cases', like_id => 1, distance => 'gap')",
    "cbidr.diagnose('cases', like_id => 1, distance => 'gap')",
    "cbidr.pairs('cases', 1, distance => 'gap')",
    """cbidr.fuse('cases', like_id => 1, criteria => '[{"descriptor": "v", "distance": "gap"}]')""",
    f"cbidr.distance('gap', '{QUERY_VECTOR}'::vector, '{QUERY_VECTOR}')",
]


def rewrite_gap(url, body, options=""):
    with as_role(url, "steward") as db:
        db.execute(
            "create or replace function gap(a vector, b vector) returns float8 "
            f"language plpgsql {options} as $$ begin {body}; return 1; end $$"
        )


@pytest.mark.parametrize("options", ["", "security definer set search_path = public"])
def test_as_each_role(furnished, options):
    rewrite_gap(furnished, "raise 'it ran as %', current_user", options)
    for role in ("steward", "postgres", "peer", "analyst", "nurse", "daemon"):
        with as_role(furnished, role) as db:
            for call in CALLS:
                with pytest.raises(psycopg.Error) as caught:
                    db.execute(f"select * from {call}")
                said = caught.value.diag.message_primary
                assert said == "it ran as steward" or (role != "steward" and "with your rights" in said), (role, call)


@pytest.mark.parametrize("role", ["daemon", "postgres"])
def test_the_worker_does_not_run_it(furnished, role):
    rewrite_gap(furnished, "raise 'it ran as %', current_user")
    work(make_conninfo(furnished, user=role))
    with as_role(furnished, "steward") as db:
        problems = {row["problem"] for row in Client(db).associations("cases") if row["distance"] == "gap"}
        assert problems == {'distance "gap" would run the code of role steward with your rights'}
        assert Client(db).status("cases")[0]["problem"] is None


def test_a_role_may_run_the_code_of_one_that_has_all_its_rights(furnished):
    with as_role(furnished, "postgres") as admin, as_role(furnished, "analyst") as db:
        with refused("42501", "steward"):
            db.execute(f"select * from {CALLS[0]}")
        admin.execute("alter function gap owner to postgres")
        assert one(db, f"select count(*) from {CALLS[0]}") == 10


def test_a_definer_function_cannot_steer_the_rest_of_the_search(furnished):
    """A setting outlasts the function that made it, so the caller's next call could find its owner's code."""
    rewrite_gap(furnished, "perform set_config('search_path', 'public, cbidr_engine', false)", "security definer")
    with as_role(furnished, "steward") as db:
        db.execute("""
            create function measure(r cbidr_engine.request, ids bigint[]) returns cbidr_engine.shortlist
            language plpgsql as $$ begin raise 'it ran as %', current_user; end $$""")
    with as_role(furnished, "analyst") as db, pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute(f"select * from {CALLS[0]}")
