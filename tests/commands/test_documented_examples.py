"""The SQL, Python and shell examples of the manual run as they stand, on the demo's collection."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.commands import cbidr

TOP = Path(__file__).parents[2]
PAGES = ["README.md", "docs/commands.md", "docs/sql.md", "docs/learning.md"]


def examples(language):
    text = "\n".join((TOP / page).read_text() for page in PAGES)
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


def test_examples(url, server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    monkeypatch.setenv("PATH", str(server.programs), prepend=":")
    cbidr("demo")
    for script in examples("sql"):
        assert cbidr("psql", "-X", "-v", "ON_ERROR_STOP=1", input=script).stdout
    for program in examples("python"):
        assert subprocess.check_output([sys.executable, "-c", program])
    commands = [
        line for block in examples("sh") for line in block.splitlines() if re.match(r"cbidr \w+ demo(?! margin)", line)
    ]
    for line in commands:
        assert cbidr(*shlex.split(line, comments=True)[1:]).stdout
