"""Alembic's entry: preparation, the revisions and the replay of sql/, in one transaction."""

import psycopg
from alembic import context
from sqlalchemy import NullPool, create_engine

from cbidr_sql.database import schema, server_url


def migrate() -> None:
    with context.begin_transaction():
        schema.run_in_revision(schema.MIGRATIONS / "prepare.sql")
        context.run_migrations()
        for file in schema.code_files():
            schema.run_in_revision(file)
        context.execute(f"comment on schema cbidr_engine is '{schema.code_stamp()}'")


if context.is_offline_mode():
    context.configure(
        dialect_name="postgresql", dialect_opts={"paramstyle": "named"}, version_table_schema="cbidr_engine"
    )
    migrate()
else:
    url = context.config.attributes.get("url") or server_url()
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url), poolclass=NullPool)
    with engine.execution_options(isolation_level="READ COMMITTED").connect() as connection:
        context.configure(connection=connection, version_table_schema="cbidr_engine")
        migrate()
