"""Collections, descriptors, models, the job queue and uploads."""

from pathlib import Path

from cbidr_sql.database.schema import run_in_revision

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_in_revision(Path(__file__).with_suffix(".sql"))
