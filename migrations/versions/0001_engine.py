"""The first release's tables and types: the engine's, then a file for each topic that builds on it."""

from pathlib import Path

from cbidr_sql.database.schema import run_in_revision

revision = "0001"
down_revision = None


def upgrade() -> None:
    engine = Path(__file__).with_suffix(".sql")
    for file in [engine, *sorted(set(engine.parent.glob("0001_*.sql")) - {engine})]:
        run_in_revision(file)
