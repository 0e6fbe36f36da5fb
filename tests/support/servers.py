"""PostgreSQL's own programs, and further servers for a test."""

import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from cbidr_sql.database.embedded import EmbeddedServer


def run(server, program, *arguments, **options):
    result = subprocess.run([server.programs / program, *arguments], capture_output=True, text=True, **options)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return result.stdout


def load(server, url, script):
    run(server, "psql", "-X", "-v", "ON_ERROR_STOP=1", "-d", url, input=script)


def catalogue(server, url):
    """The schema with its owners and grants, and the registry's rows. The extension's own lines are left out."""
    dump = run(server, "pg_dump", "--schema-only", "--schema=cbidr*", "--exclude-schema=cbidr_extension", url)
    with psycopg.connect(url) as db:
        tables = ("alembic_version", "distances", "extractors", "job_kinds", "presets", "train_methods")
        rows = [row for table in tables for (row,) in db.execute(f"select t::text from cbidr_engine.{table} t")]
    return [line for line in dump.splitlines() if not line.startswith("\\")] + sorted(rows)


@contextmanager
def another_server(server, *, replica=False):
    """A new cluster, or a streaming replica of `server`, run by the same programs."""
    with tempfile.TemporaryDirectory(prefix="cbidr-test-") as folder:
        Path(folder).chmod(0o755)
        other = EmbeddedServer(Path(folder), new_major=server.major)
        other.programs.parent.symlink_to(server.programs.parent)
        if replica:
            other.account.make_private(other.folder)
            options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
            copied = other.account.run(other.programs / "pg_basebackup", "-d", server.url, "-D", other.data, *options)
            assert copied.returncode == 0, copied.stderr
        other.start()
        try:
            yield other
        finally:
            other.stop()
            shutil.rmtree(other.socket_folder, ignore_errors=True)


def copy_roles(server, other):
    """As the manual says, but for the superuser, whom every cluster has."""
    roles = run(server, "pg_dumpall", "--roles-only", "-d", server.url)
    load(other, other.url, re.sub(r"(?m)^CREATE ROLE postgres;$", "", roles))
