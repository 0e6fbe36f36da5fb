"""The files for CREATE EXTENSION cbidr, made from migrations/ and sql/.

pg_dump leaves out what belongs to an extension, and creates extensions before tables. cbidr's functions take its
tables' row types, so neither may belong to it. Its one member is a function that holds the code and installs it.
"""

from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from cbidr_sql.database import schema

CONTROL = """\
comment = 'Similar cases by image and clinical data. Next, run: select cbidr_extension.setup();'
default_version = '{version}'
encoding = 'UTF8'
requires = 'vector'
schema = 'cbidr_extension'
superuser = false
"""

SCRIPT = """\
\\echo Use "CREATE EXTENSION cbidr" to load this file. \\quit

-- The SET clauses end with the call what the preparation sets for its transaction.
create function cbidr_extension.setup() returns void
language plpgsql set search_path = pg_catalog, pg_temp set check_function_bodies = off set client_min_messages = warning
as $cbidr_setup$
declare
    installed text;
begin
{steps}
end $cbidr_setup$;
comment on function cbidr_extension.setup is 'Installs cbidr in this database, or brings it up to date.';
revoke all on function cbidr_extension.setup from public;
"""


def write(folder: Path) -> list[Path]:
    steps = [_execute(schema.preparation())]
    steps.append("installed := split_part(obj_description('cbidr_engine'::regnamespace, 'pg_namespace'), ' ', 2);")
    for before, revision in pairwise([None, *schema.revisions()]):
        step = _execute(schema.revision_script(before, str(revision)))
        steps.append(f"if coalesce(installed, '') < '{revision}' then\n{step}\nend if;")
    steps += map(_execute, schema.code())

    release = version("cbidr")
    files = {
        folder / f"cbidr--{release}.sql": SCRIPT.format(steps="\n".join(steps)),
        folder / "cbidr.control": CONTROL.format(version=release),
    }
    for file, text in files.items():
        file.write_text(text, encoding="utf-8")
        file.chmod(0o644)  # the server runs as another user
    return list(files)


def _execute(statements: str) -> str:
    return f"execute $cbidr_file${statements}$cbidr_file$;"
