"""Installing and upgrading: Alembic migrates the state, then the code in sql/ is replayed."""

import hashlib
import io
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
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in code_files())).hexdigest()
    return f"cbidr {head_revision()} {digest[:16]}"


def installed_stamp(connection: psycopg.Connection[Any]) -> str | None:
    """None where cbidr is not installed. Raises where a later release of it is."""
    query = "select obj_description(oid, 'pg_namespace') from pg_namespace where nspname = 'cbidr_engine'"
    row = connection.cursor(row_factory=tuple_row).execute(query).fetchone()
    stamp: str | None = row[0] if row else None
    if stamp and stamp.split()[1] > head_revision():
        raise CbidrError(f"this database holds a later release of cbidr ({stamp}); upgrade the cbidr package")
    return stamp


def require_installed(connection: psycopg.Connection[Any]) -> None:
    stamp = installed_stamp(connection)
    if stamp is None or stamp.split()[1] != head_revision():
        state = "is not installed" if stamp is None else "is out of date"
        raise CbidrError(f"cbidr {state} in database {connection.info.dbname}; run: cbidr db upgrade")


def run_in_revision(file: Path) -> None:
    """Run a whole SQL file, untouched by SQLAlchemy's parameter syntax."""
    from alembic import context

    text = file.read_text(encoding="utf-8")
    if context.is_offline_mode():
        context.static_output(text)
    else:
        driver = context.get_bind().connection.driver_connection
        assert driver is not None
        driver.execute(text)


def _config(output: io.StringIO | None = None) -> "Config":
    from alembic.config import Config

    config = Config(output_buffer=output)
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def upgrade(url: str) -> None:
    """Install cbidr, or bring it up to date, in one transaction."""
    from alembic import command

    with psycopg.connect(url) as connection:
        installed_stamp(connection)
    config = _config()
    config.attributes["url"] = url
    command.upgrade(config, "head")


def script(installed_revision: str | None = None) -> str:
    """The same as SQL for psql, for an empty database or one at the given revision."""
    from alembic import command

    output = io.StringIO()
    command.upgrade(_config(output), f"{installed_revision or 'base'}:head", sql=True)
    return output.getvalue()
