"""Alembic's entry: preparation, the revisions and the replay of sql/, in one transaction."""

import psycopg
from alembic import context
from sqlalchemy import NullPool, create_engine

from cbidr_sql.database import schema, server_url


def migrate(opening: str = "") -> None:
    with context.begin_transaction():
        schema.run_in_revision(opening + schema.preparation())
        context.run_migrations()
        for statements in schema.code():
            schema.run_in_revision(statements)


if context.is_offline_mode():
    context.configure(
        dialect_name="postgresql", dialect_opts={"paramstyle": "named"}, version_table_schema="cbidr_engine"
    )
    if context.config.attributes.get("state_only"):
        context.run_migrations()
    else:  # a script cannot adapt to the database, so it says which it is for
        migrate(f"set local cbidr.upgrading_from = '{context.get_starting_revision_argument() or 'none'}';\n")
else:
    url = context.config.attributes.get("url") or server_url()
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url), poolclass=NullPool)
    with engine.execution_options(isolation_level="READ COMMITTED").connect() as connection:
        context.configure(connection=connection, version_table_schema="cbidr_engine")
        migrate()
