"""PostgreSQL refuses to run as root, so root runs it under another identity."""

import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

STAND_IN = "nobody"
NAMESPACE = ("unshare", "--user", f"--map-user={STAND_IN}")


@dataclass(frozen=True)
class Account:
    """How to start the server's programs, and who owns their files."""

    uid: int
    gid: int
    wrapper: tuple[str, ...] = ()

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        switches = self.uid != os.geteuid()
        return subprocess.run(
            [*self.wrapper, *command],
            user=self.uid if switches else None,
            group=self.gid if switches else None,
            extra_groups=[] if switches else None,
            env={name: value for name, value in os.environ.items() if not name.startswith("PG")},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def make_private(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.uid != os.geteuid():
            os.chown(folder, self.uid, self.gid)


def account_for(folder: Path) -> Account:
    """The account for the server in `folder`; once that exists, its owner decides.

    A user namespace is root's first choice: the files stay root's own, and may lie in a closed folder.
    """
    if os.geteuid() != 0:
        return Account(os.geteuid(), os.getegid())
    if folder.exists() and (status := folder.stat()).st_uid != 0:
        return Account(status.st_uid, status.st_gid)
    if shutil.which("unshare") and subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode == 0:
        return Account(0, 0, NAMESPACE)
    entry = pwd.getpwnam(STAND_IN)
    return Account(entry.pw_uid, entry.pw_gid)
