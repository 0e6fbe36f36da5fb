"""PostgreSQL and pgvector from conda-forge."""

import asyncio
import sys
from pathlib import Path

from cbidr_sql.errors import CbidrError


def install(prefix: Path, major: str, pgvector: str = ">=0.7") -> None:
    """Put the programs in `prefix`/bin, unless an earlier call finished doing so."""
    finished = prefix / ".installed"
    if finished.exists():
        return
    import rattler

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {major}.*", f"pgvector {pgvector}"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())

    print(f"Installing PostgreSQL {major} and pgvector in {prefix}", file=sys.stderr)
    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no base class
        raise CbidrError(
            f"could not install PostgreSQL {major} from conda-forge ({error}). "
            "Check the network, or name a server with --database."
        ) from error
    finished.touch()
