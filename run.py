"""Sets cbidr up in .venv and runs it. Needs only Python 3.11 or later.

python3 run.py demo       or any other cbidr command
python3 run.py test       the tests; further arguments go to pytest
python3 run.py check      ruff, mypy and the import directions
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

TOP = Path(__file__).resolve().parent
ENVIRONMENT = TOP / ".venv"
PROGRAMS = ENVIRONMENT / "bin"
CHECKS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]


def install(extras: str) -> None:
    """Once for each state of pyproject.toml."""
    digest = hashlib.sha256((TOP / "pyproject.toml").read_bytes()).hexdigest()[:16]
    if (ENVIRONMENT / f"installed-{digest}[dev]").exists() or (ENVIRONMENT / f"installed-{digest}{extras}").exists():
        return
    print(
        f"Installing cbidr and its libraries in {ENVIRONMENT}; this takes a few minutes, once.",
        file=sys.stderr,
    )
    if not (PROGRAMS / "pip").exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    pip: list[str | Path] = [
        PROGRAMS / "python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--editable",
        f".{extras}",
    ]
    subprocess.run(pip, cwd=TOP, check=True)
    (ENVIRONMENT / f"installed-{digest}{extras}").touch()


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (any Python may be running this)
        sys.exit("cbidr needs Python 3.11 or later")
    task = arguments[0] if arguments else ""
    install("[dev]" if task in ("test", "check") else "")
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"
    if task == "check":
        return max(subprocess.call(check, cwd=TOP) for check in CHECKS)
    if task == "test":
        return subprocess.call(["pytest", *arguments[1:]], cwd=TOP)
    os.execv(PROGRAMS / "cbidr", ["cbidr", *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except subprocess.CalledProcessError as error:
        sys.exit(f"the set-up failed: {error}")
