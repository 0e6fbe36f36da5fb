"""Every function, view and table in the catalogue, as each role: nothing leaks, and nothing of another's changes.

A new table fails here until `furnishing.py` puts a row in it, and a new public function until some role's call of it
succeeds. tests/sql/test_access.py has the cases that need a closer look.
"""

import re
from dataclasses import dataclass

import psycopg
import pytest
from psycopg import sql

from extractor_worker.engine import Engine
from tests.operations.films import film
from tests.operations.furnishing import HIDDEN, HIDDEN_COMPONENT, OPEN, QUERY_VECTOR, ROLES
from tests.support.engine import one

PAIR_NETWORKS = '{"method": "wssln", "part": "both"}'  # a recipe that lets re-ranking be asked for
OURS = "(select oid from pg_namespace where nspname like 'cbidr%')"
ASKED, ABSENT = HIDDEN[0], 987649999  # messages repeat the key that was asked for, so that one is no secret
HIDDEN_ROWS = "|".join(["HIDDEN", re.escape(HIDDEN_COMPONENT + ","), *map(str, HIDDEN[1:])])
OTHER_COLUMNS = "PATIENT-|SERIES-|SEX-|LABEL-|TAG-"
OWNERS = "PRIVATE|PACSROW|CREDENTIAL"
FORBIDDEN = dict.fromkeys(["peer", "editor", "analyst"], OWNERS) | {
    "steward": "CREDENTIAL",
    "daemon": "^(?!)",
    "trainee": f"{OWNERS}|{OTHER_COLUMNS}",
    "nurse": f"{OWNERS}|{HIDDEN_ROWS}",
    **dict.fromkeys(["outsider", "visitor"], f"{OWNERS}|{OTHER_COLUMNS}|{HIDDEN_ROWS}"),
}

# Numbers carry no mark, so the relations that may show a restricted role anything at all are listed.
REGISTRY = {"alembic_version", "distances", "extractors", "job_kinds", "presets", "train_methods"}
BY_ROW = {"collections", "descriptors", "status", "archives", "pacs", "log", "pending", "skips", "failures", "vectors",
          "cases_descriptors", "annotations"}  # fmt: skip
SHOWN = {
    "visitor": set(),
    "outsider": REGISTRY,
    "trainee": REGISTRY | BY_ROW | {"jobs", "models"},  # the engine's jobs, and the edges of age
    "nurse": REGISTRY | BY_ROW | {"readings", "trained", "vocabulary"},
}
# Any other definer function is for workers, or for triggers alone.
ADMINS_DEFINERS = {"backlog", "before_write", "forget_dropped_tables"}
# One reads a user's SQL under the caller's path, and a procedure that commits can have no setting.
UNPINNED = {"link_pacs", "wait", "upload", "rerank"}

# What public functions are called with, beside the collection and `like_id`.
ARGUMENTS = {
    "add_descriptor": "name => 'haar'",
    "add_distance": "name => 'another', function => 'gap'",
    "annotate": "id => {key}, region => '1,1,5,5'",
    "apply_preset": "name => 'lung-ct'",
    "cancel": "job => {check}",
    "configure": """settings => '{{"weights": [1, 0]}}'""",
    "distance": "name => 'hamming', a => '{bits}'::{type}, b => '{bits}'::{type}",
    "drop_annotation": "annotation => 1",
    "drop_descriptor": "name => 'histogram'",
    "drop_distance": "name => 'gap'",
    "drop_pacs": "name => 'spare'",
    "drop_reading": "reading => 1",
    "fuse": """criteria => '[{{"descriptor": "v"}}, {{"descriptor": "clinical"}}]'""",
    "lesion": "id => {key}",
    "link_pacs": "collection => 'linked', pacs => 'main', descriptors => '{{}}'",
    "mark": "id => {key}, relevant => true",
    "marked": "relevant => true",
    "pairs": "radius => 9",
    "record_reading": "id => {key}, diagnosis => 'x'",
    "register_pacs": "name => 'third', url => '{pacs_url}'",
    "rerank": "timeout => '0'",
    "reranked": "job => {rerank}",
    "set_vocabulary": "vocabulary => '[]'",
    "similar_instances": "like_uid => 'UID-{key}'",
    "submit": "job => 'check'",
    "sync_pacs": "collection => 'linked'",
    "topsis": "matrix => '{{{{1,2}},{{2,1}}}}'",
    "unlink_pacs": "collection => 'linked'",
    "upload": f"image => '\\x{film(0).hex()}', timeout => '0'",
    "wait": "timeout => '0'",
    "within": "radius => 9",
}


@dataclass
class Routine:
    name: str
    qualified: str
    public: bool
    procedure: bool
    arguments: list[tuple[str, str]]  # name and type


class Walk:
    def __init__(self, db, pacs_url):
        self.db, self.faults, self.row_security = db, [], True
        query = (
            f"select oid::regclass::text, relkind from pg_class where relnamespace in {OURS} and relkind in ('r', 'v')"
        )
        self.relations = dict(db.execute(query).fetchall())
        self.before = self.stored()
        jobs = "select kind, min(id) from cbidr_engine.jobs group by 1"
        self.known = dict(db.execute(jobs).fetchall()) | {"pacs_url": pacs_url}
        db.execute("set search_path = public, cbidr_engine")  # as inside a public function
        request = f"""resolve('cases', subject(null, null, '{QUERY_VECTOR}', null, null),
                             null, null, 99, 'v', null, null, null, null, true)"""
        self.by_type = {
            "regclass": "cases", "vector": QUERY_VECTOR, "boolean": "true", "jsonb": "{}", "text": "v", "integer": "1",
            "bigint": "{key}", "bigint[]": "{{key}}", "integer[]": "{1}", "text[]": "{}", "double precision": "9",
            "interval": "0", "subject": "({key},,,,,)",
            "collection": one(db, "select collection_of('cases')::text"),
            "collections": one(db, "select c::text from collections c where id = 1"),
            "descriptors": one(db, "select d::text from descriptors d where id = 1"),
            "request": one(db, f"""select jsonb_populate_record({request}, '{{"changed": [], "stale": []}}')::text"""),
        }  # fmt: skip
        self.by_name = {
            ("job", "bigint"): self.known["check"],
            **{(name, "bigint"): self.known["upload"] for name in ("upload", "like_upload")},
            ("model", "bigint"): one(db, "select model from indexes where descriptor = 1"),
            ("pacs", "text"): "main", ("distance", "text"): "euclidean", ("at_most", "integer"): 99,
            ("seed", "bigint"): 0,
        }  # fmt: skip

    def stored(self):
        tables = (name for name, kind in self.relations.items() if kind == "r")
        query = " union all ".join(f"select '{table} ' || t::text from {table} t" for table in tables)
        return {row for (row,) in self.db.execute(query)}

    def routines(self):
        query = f"""
            select proname, format('%s.%I', pronamespace::regnamespace, proname), pronamespace = 'cbidr'::regnamespace,
                   prokind = 'p',
                   array(select array[coalesce(proargnames[n], ''), format_type(type, null)]
                         from unnest(proargtypes) with ordinality as listed(type, n) order by n)
            from pg_proc where pronamespace in {OURS} order by prokind = 'p', 2"""
        return [Routine(*row) for row in self.db.execute(query)]

    def call_of(self, routine, key):
        if routine.public:
            names, kind = dict(routine.arguments), routine.arguments[-1][1]
            bits = "[0,1]" if kind == "vector" else "01"
            given = ARGUMENTS.get(routine.name, "").format(key=key, type=kind, bits=bits, **self.known)
            usual = {"collection": "'cases'", "like_id": key}
            listed = [
                f"{name} => {value}" for name, value in usual.items() if name in names and f"{name} =>" not in given
            ]
            listed += [given] * bool(given)
        else:
            values = [self.by_name.get((name, kind), self.by_type.get(kind)) for name, kind in routine.arguments]
            literals = (sql.quote(value and str(value).replace("{key}", str(key))) for value in values)
            listed = [f"{literal}::{kind}" for literal, (_, kind) in zip(literals, routine.arguments, strict=True)]
        call = f"{routine.qualified}({', '.join(listed)})"
        return f"call {call}" if routine.procedure else f"select {call}::text"

    def attempt(self, role, statement, *, commits=False):
        """Its SQLSTATE, or None, and all that the role was told. Unless it commits, it is undone."""
        if self.row_security != (role == "nurse"):  # any policy shuts a role out of what is learned, so others get none
            self.row_security = not self.row_security
            self.db.execute(f"alter table cases {'enable' if self.row_security else 'disable'} row level security")
        self.db.execute(f"set role {role}" if commits else f"begin; set local role {role}")
        try:
            cursor = self.db.execute(statement)
            state, told = None, str(cursor.fetchall() if cursor.description else cursor.rowcount)
            if not commits and one(self.db, "select pg_current_xact_id_if_assigned()"):
                self.db.execute("reset role")
                self.note_changes(role, statement)
        except psycopg.Error as error:
            state, told = error.sqlstate, str(error)
        self.db.execute("reset role" if commits else "rollback")
        if leak := re.search(FORBIDDEN.get(role, "^(?!)"), told):
            self.faults.append(f"{role} saw {leak[0]} by {statement[:150]}")
        return state, told

    def note_changes(self, role, statement):
        """All but the table's owner and the worker may only add rows that bear their own name."""
        if role in ROLES and role not in ("steward", "daemon"):
            try:
                after = self.stored()
            except psycopg.errors.UndefinedTable:
                after = set()
            if changed := (self.before - after) | {row for row in after - self.before if role not in row}:
                self.faults.append(f"{role} changed {min(changed)[:60]} by {statement[:150]}")


@pytest.fixture
def walk(furnished, pacs_url):
    with psycopg.connect(furnished, autocommit=True, prepare_threshold=None) as db, Engine(furnished) as worker:
        worker.call("register_worker")  # so that the procedures get as far as waiting
        db.execute("update cbidr_engine.descriptors set recipe = %s where name = 'probe'", [PAIR_NETWORKS])
        yield Walk(db, pacs_url)


def kind_of(relation):
    return relation.partition(".")[2].rstrip("_0123456789")


def test_every_view_and_table(walk):
    filled, shown = set(), {role: set() for role in ROLES}
    for relation in walk.relations:
        if rows := walk.db.execute(f"select to_jsonb(t)::text from {relation} t limit 3").fetchall():
            filled.add(relation.rstrip("_0123456789"))
        for role in ROLES:
            state, told = walk.attempt(role, f"select t::text from {relation} t")
            if state is None and told != "[]":
                shown[role].add(kind_of(relation))
                filled.add(relation.rstrip("_0123456789"))
            if role not in ("steward", "daemon"):
                try_writing(walk, role, relation, rows)
    assert {relation.rstrip("_0123456789") for relation in walk.relations} - filled == {"cbidr.linked_descriptors"}
    walk.faults += [f"{role} is or is not shown {odd}" for role in SHOWN if (odd := shown[role] ^ SHOWN[role])]
    assert shown["analyst"] >= {"slots", "evaluations", "evaluation_queries", "model_arrays", "learned", "associations"}
    assert not (shown["peer"] | shown["editor"]) & {"uploads", "upload_vectors", "marks", "reranks", "checkpoints"}
    assert not walk.faults, "\n".join(walk.faults)


def try_writing(walk, role, relation, rows):
    def granted(right):
        query = """
            select array_agg(quote_ident(attname)) from pg_attribute
            where attrelid = %s::regclass and attnum > 0 and not attisdropped
              and has_column_privilege(%s, attrelid, attnum, %s)"""
        return one(walk.db, query, relation, role, right) or []

    statements = [f"delete from {relation}", *(f"update {relation} set {c} = {c}" for c in granted("update"))]
    for statement in statements:
        if (outcome := walk.attempt(role, statement))[0] is None and outcome[1] != "0":
            walk.faults.append(f"{role} could {statement}")
    if columns := ", ".join(granted("insert")):
        for (row,) in rows:
            copy = f"select {columns} from jsonb_populate_record(null::{relation}, {sql.quote(row)})"
            if walk.attempt(role, f"insert into {relation} ({columns}) overriding system value {copy}")[0] == "23505":
                walk.faults.append(f"only a unique index kept {role} out of {relation}")


def test_every_function(walk):
    untried = {}
    for routine in walk.routines():
        call = walk.call_of(routine, OPEN[0] if routine.public else ASKED)
        outcomes = {role: walk.attempt(role, call, commits=routine.procedure) for role in ["postgres", *ROLES]}
        passed = {role for role, (state, _) in outcomes.items() if state in (None, "57014")}  # or waited in vain
        if routine.public and not passed:
            untried[routine.name] = outcomes["steward"][1]
        barred = {"visitor", "outsider"} if routine.public and "collection" in dict(routine.arguments) else {"visitor"}
        walk.faults += [f"{role} could {call[:150]}" for role in passed & barred]

        if (hidden := walk.call_of(routine, ASKED)) != (absent := walk.call_of(routine, ABSENT)):
            told = [walk.attempt("nurse", call, commits=routine.procedure) for call in (hidden, absent)]
            if told[0][0] != told[1][0] or told[0][1].replace(str(ASKED), str(ABSENT)) != told[1][1]:
                walk.faults.append(f"nurse can tell a hidden row from none by {hidden[:150]}: {told}")
    assert "Citus is not installed" in untried.pop("distribute")  # tests/citus tries its rights
    assert untried == {}, "give these ARGUMENTS"
    assert not walk.faults, "\n".join(walk.faults)


def test_definer_functions_pin_their_path_and_are_granted_to_few(walk):
    def names(condition):
        return {
            name
            for (name,) in walk.db.execute(f"select proname from pg_proc where pronamespace in {OURS} and {condition}")
        }

    pinned = "exists (select from unnest(proconfig) setting where setting ~ '^search_path=pg_catalog, {}pg_temp$')"
    assert names("prosecdef and not " + pinned.format("(cbidr_engine, )?")) == set()
    assert names("pronamespace = 'cbidr'::regnamespace and not " + pinned.format("cbidr_engine, public, ")) == UNPINNED
    for role, expected in (("analyst", {"backlog"}), ("editor", {"backlog"}), ("peer", ADMINS_DEFINERS)):
        callable_ = f"prosecdef and proname !~ '^log_change_' and has_function_privilege('{role}', oid, 'execute')"
        assert names(callable_) == expected
    assert names("has_function_privilege('visitor', oid, 'execute')") == set()
    views = """
        select relname from pg_class where relnamespace = 'cbidr'::regnamespace and relkind = 'v'
        and ('security_invoker=true' = any(reloptions)) is not true"""
    assert walk.db.execute(views).fetchall() == []
