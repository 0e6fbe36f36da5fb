"""The private PostgreSQL server that cbidr runs when no other is named."""

import hashlib
import shutil
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import psutil
from filelock import FileLock

from cbidr_sql.database import binaries
from cbidr_sql.database.account import Account, account_for
from cbidr_sql.errors import CbidrError

NEW_MAJOR = "18"
SUPERUSER = "postgres"
PORT = 5432  # names the socket file; nothing listens on TCP
MAX_SOCKET_FOLDER = 85  # a socket's whole path has about 100 bytes
MAX_BUFFERS_MB = 8192


class EmbeddedServer:
    def __init__(self, home: Path, new_major: str = NEW_MAJOR) -> None:
        self.home = home
        self.new_major = new_major
        self.folder = home / "server"
        self.data = self.folder / "data"
        self.log = self.folder / "postgresql.log"

    @property
    def major(self) -> str:
        """A data folder opens only under the major version that made it."""
        stamp = self.data / "PG_VERSION"
        return stamp.read_text().strip() if stamp.exists() else self.new_major

    @property
    def programs(self) -> Path:
        return self.home / f"postgresql-{self.major}" / "bin"

    @property
    def socket_folder(self) -> Path:
        path = str(self.folder)
        # libpq reads a comma as a list of hosts
        if len(path.encode()) <= MAX_SOCKET_FOLDER and "," not in path:
            return self.folder
        return Path("/tmp") / f"cbidr-{hashlib.sha256(path.encode()).hexdigest()[:16]}"

    @property
    def url(self) -> str:
        return f"postgresql://{SUPERUSER}@{quote(str(self.socket_folder), safe='')}:{PORT}/postgres"

    @cached_property
    def account(self) -> Account:
        return account_for(self.folder)

    def lock(self) -> FileLock:
        """Held by whoever starts, stops or upgrades the server."""
        self.home.mkdir(parents=True, exist_ok=True)
        return FileLock(self.home / "server.lock", is_singleton=True)

    def pid(self) -> int | None:
        """The running server's process, if any."""
        try:
            process = psutil.Process(int((self.data / "postmaster.pid").read_text().partition("\n")[0]))
            # After a reboot the number may be another program's.
            return process.pid if str(self.data) in process.cmdline() else None
        except (FileNotFoundError, ValueError, psutil.Error):
            return None

    def start(self) -> None:
        """Install, create and start whatever is missing. Safe beside other callers."""
        with self.lock():
            if self.pid():
                return
            binaries.install(self.programs.parent, self.major)
            for folder in (self.folder, self.socket_folder):
                self.account.make_private(folder)
                if folder.is_symlink() or folder.stat().st_uid != self.account.uid:
                    raise CbidrError(f"{folder} is a link or belongs to another user; remove it")
                folder.chmod(0o700)
            if not self.data.exists():
                self._create()
            self._write_settings()
            self._run("pg_ctl", "start", "--wait", "--timeout=600", "-D", self.data, "-l", self.log)

    def stop(self) -> None:
        with self.lock():
            if self.pid():
                self._run("pg_ctl", "stop", "--wait", "--timeout=600", "--mode=fast", "-D", self.data)

    def _create(self) -> None:
        draft = self.folder / "data.new"  # an interrupted initdb must not pass for a database
        shutil.rmtree(draft, ignore_errors=True)
        self._run(
            "initdb", "-D", draft, f"--username={SUPERUSER}", "--encoding=UTF8", "--data-checksums",
            "--auth-local=trust", "--auth-host=reject",
            "--locale=C",
            # Knows Unicode's cases, and does not change with the system's libraries.
            *(["--locale-provider=builtin", "--builtin-locale=C.UTF-8"] if int(self.major) >= 17 else []),
        )  # fmt: skip
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write("include 'cbidr.conf'\n")
        draft.rename(self.data)

    def _write_settings(self) -> None:
        """Durability is left at PostgreSQL's defaults. ALTER SYSTEM overrides these."""
        socket = str(self.socket_folder).replace('"', '""').replace("\\", "\\\\").replace("'", "''")
        buffers = min(psutil.virtual_memory().total // 4 >> 20, MAX_BUFFERS_MB)
        settings = self.data / "cbidr.conf"
        settings.write_text(
            f"listen_addresses = ''\nport = {PORT}\nunix_socket_directories = '\"{socket}\"'\n"
            f"shared_buffers = {buffers}MB\nwork_mem = 64MB\nmaintenance_work_mem = 256MB\n"
            "max_wal_size = 4GB\nrandom_page_cost = 1.1\n"
            # Statements and their errors can quote patient data. The level `log` lies above `error`.
            "log_min_messages = log\nlog_min_error_statement = panic\nlog_error_verbosity = terse\n"
            + ("default_toast_compression = lz4\n" if int(self.major) >= 18 else "")  # older builds lack it
        )
        settings.chmod(0o644)

    def _run(self, program: str, *arguments: str | Path) -> None:
        try:
            result = self.account.run(self.programs / program, *arguments)
        except PermissionError as error:
            raise CbidrError(
                f"PostgreSQL cannot run as root, and its stand-in account cannot reach {self.home}. "
                "Set CBIDR_HOME to a folder whose parents others may enter."
            ) from error
        if result.returncode != 0:
            raise CbidrError(f"{program} failed: {' '.join(result.stderr.split())} The log is {self.log}")
