"""Installing and upgrading: Alembic migrates the state, then the code in sql/ is replayed."""

import hashlib
import io
import re
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.rows import tuple_row

from cbidr_sql.errors import CbidrError

if TYPE_CHECKING:
    from alembic.config import Config

# A wheel carries both folders beside this file; a checkout has them at its top.
_HERE = Path(__file__).parent
_TOP = _HERE if (_HERE / "sql").is_dir() else _HERE.parents[1]
MIGRATIONS = _TOP / "migrations"


def code_files() -> list[Path]:
    return sorted((_TOP / "sql").glob("*/*.sql"))


def head_revision() -> str:
    return max(file.name.partition("_")[0] for file in (MIGRATIONS / "versions").glob("*.sql"))


def code_stamp() -> str:
    return _stamp(hashlib.sha256(b"".join(file.read_bytes() for file in code_files())).hexdigest()[:16])


def _stamp(digest: str) -> str:
    return f"cbidr {head_revision()} {digest} {version('cbidr')}"


def _release(stamp: str) -> tuple[str, list[int]]:
    """Its revision, and the three numbers of its version: a release may change the code alone."""
    words = stamp.split()
    return words[1], [int(number) for number in re.findall(r"\d+", "".join(words[3:]))[:3]]


def installed_stamp(connection: psycopg.Connection[Any]) -> str | None:
    """None where cbidr is not installed. Raises where a later release of it is."""
    query = "select obj_description(oid, 'pg_namespace') from pg_namespace where nspname = 'cbidr_engine'"
    row = connection.cursor(row_factory=tuple_row).execute(query).fetchone()
    stamp: str | None = row[0] if row else None
    if stamp and _release(stamp) > _release(_stamp("-")):
        raise CbidrError(f"this database holds a later release of cbidr ({stamp}); upgrade the cbidr package")
    return stamp


def require_installed(connection: psycopg.Connection[Any]) -> None:
    stamp = installed_stamp(connection)
    if stamp is None or stamp.split()[1] != head_revision():
        state = "is not installed" if stamp is None else "is out of date"
        raise CbidrError(f"cbidr {state} in database {connection.info.dbname}; run: cbidr db upgrade")


def preparation() -> str:
    """What runs before the revisions."""
    announcing = f"set local cbidr.installing = '{code_stamp()}';"
    return f"{announcing}\n{(MIGRATIONS / 'prepare.sql').read_text(encoding='utf-8')}"


def code() -> list[str]:
    """What runs after them."""
    files = [file.read_text(encoding="utf-8") for file in code_files()]
    return [*files, f"comment on schema cbidr_engine is '{code_stamp()}';"]


def run_in_revision(statements: Path | str) -> None:
    """Run SQL, or a whole file of it, untouched by SQLAlchemy's parameter syntax."""
    from alembic import context

    text = statements if isinstance(statements, str) else statements.read_text(encoding="utf-8")
    if context.is_offline_mode():
        context.static_output(text)
    else:
        driver = context.get_bind().connection.driver_connection
        assert driver is not None
        driver.execute(text)


def _config(output: io.StringIO | None = None, **attributes: Any) -> "Config":
    from alembic.config import Config

    config = Config(output_buffer=output, attributes=attributes)
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def upgrade(url: str) -> None:
    """Install cbidr, or bring it up to date, in one transaction."""
    from alembic import command

    with psycopg.connect(url) as connection:
        installed_stamp(connection)
    command.upgrade(_config(url=url), "head")


def revisions() -> list[str]:
    """From the first on."""
    from alembic.script import ScriptDirectory

    return sorted(script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions())


def script(installed_revision: str | None = None) -> str:
    """The same as SQL for psql, for an empty database or one at the given revision."""
    if installed_revision not in (None, *revisions()):
        raise CbidrError(f'unknown revision "{installed_revision}"; this release knows {", ".join(revisions())}')
    return _offline(installed_revision, "head")


def revision_script(before: str | None, revision: str) -> str:
    """One step of the state, without preparation, code or a transaction."""
    return _offline(before, revision, state_only=True)


def _offline(start: str | None, end: str, **attributes: Any) -> str:
    from alembic import command

    output = io.StringIO()
    command.upgrade(_config(output, **attributes), f"{start or 'base'}:{end}", sql=True)
    return output.getvalue()
