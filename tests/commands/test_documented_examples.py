"""Every example in the README and docs/ runs as it stands, beside the demo's collection.

A line `<!-- needs: WHAT -->` above an example says why it cannot run here. It is then checked as far as can be.
"""

import ast
import configparser
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import psycopg
import pytest
from PIL import Image

from cbidr_sql import cli
from cbidr_sql.home import home
from extractor_worker.__main__ import command as worker_command
from tests.images.samples import dicom
from tests.support.commands import cbidr
from tests.support.engine import one

TOP = Path(__file__).parents[2]
# The others add descriptors to the demo, which would slow these down.
FIRST = [TOP / name for name in ("README.md", "docs/commands.md", "docs/sql.md", "docs/learning.md")]
PAGES = list(dict.fromkeys(FIRST + sorted(TOP.glob("docs/*.md"))))
# The set-up, which has been done; and a tune that would add four networks.
STAND_INS = {
    "source .venv/bin/activate": "true",
    "python3 run.py test": "pytest --version",
    "python3 run.py": "cbidr",
    "cbidr tune cases": "cbidr tune cases --no-add",
}
PARSERS = {"py": ast.parse, "toml": tomllib.loads, "json": json.loads, "text": str}
PARSERS["ini"] = lambda text: configparser.ConfigParser().read_string(f"[settings]\n{text}")


class Example(NamedTuple):
    page: str
    needs: bool
    language: str
    text: str


EXAMPLES = [
    Example(page.name, bool(needs), language, text)
    for page in PAGES
    for needs, language, text in re.findall(r"(?ms)^(<!-- needs: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", page.read_text())
]


def lay_out_a_users_files(folder):
    """Those that the README and the operations page speak of."""
    demo = home() / "demo"
    shutil.copytree(demo / "images", folder / "scans")
    lines = (demo / "cases.csv").read_text().splitlines()[1:]
    rows = (f"{line},{'FM'[n % 2]},{n // 2}" for n, line in enumerate(lines))
    (folder / "cases.csv").write_text("\n".join(["Picture,Diagnosis,Age,Smoker,Sex,PatientID", *rows]))
    shutil.copy(demo / "query.png", folder / "new.png")
    (folder / "new.dcm").write_bytes(dicom(np.asarray(Image.open(folder / "new.png").convert("L"))))
    (folder / "scripts").symlink_to(TOP / "scripts")


def test_those_that_can_run(url, server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CBIDR_DATABASE_URL", url)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{server.programs}", prepend=":")
    cbidr("demo")
    lay_out_a_users_files(tmp_path)
    programs = {
        "sh": ["bash", "-euo", "pipefail", "-c"],
        "python": [sys.executable, "-c"],
        "sql": ["psql", "-X", "-v", "ON_ERROR_STOP=1", url],
    }
    runnable = [example for example in EXAMPLES if example.language in programs and not example.needs]
    assert {example.language for example in runnable} == programs.keys()
    for page, _, language, text in runnable:
        for written, stand_in in (STAND_INS | {"~/": f"{tmp_path}/"}).items():
            text = text.replace(written, stand_in)
        command = programs[language] + [text] * (language != "sql")
        result = subprocess.run(command, input=text * (language == "sql"), capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, f"{page}:\n{text}\n{result.stderr}"


def command_for(words):
    """The command that the words after `cbidr` name, and the rest of them."""
    command = cli.cbidr
    while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z]+", words[0]):
        name, *words = words
        command = worker_command if name == "worker" else command.get_command(click.Context(command), name)
        assert command, f"there is no command {name}"
    return command, words


def check_shell(text, db):
    subprocess.run(["bash", "-n", "-c", text], check=True)
    for line in text.replace("\\\n", " ").splitlines():
        if line.startswith("cbidr "):
            command, words = command_for(shlex.split(line, comments=True)[1:])
            context = click.Context(command, **command.context_settings)
            values, extra, _ = command.make_parser(context).parse_args(words.copy())
            assert extra == []
            for parameter in command.params:
                value = values.get(parameter.name)
                assert isinstance(value, str | list | tuple) or not parameter.required, parameter.name
                if isinstance(value, str) and not isinstance(parameter.type, click.Path | click.File):
                    parameter.type.convert(value, parameter, context)
            if command.name == "train":
                allowed = one(db, "select options from cbidr_engine.train_methods where name = %s", values["method"])
                own = {name for parameter in command.params for name in parameter.opts}
                flags = {word.partition("=")[0] for word in words if word.startswith("--")} - own
                assert {flag[2:].replace("-", "_") for flag in flags} <= allowed.keys()


def check_sql(text, db):
    """PL/pgSQL parses a statement that it does not reach."""
    plain = re.sub(r"(?<![:\w\"]):(\w+|'\w+')", "null", text.replace("\\gset", ";"))
    plain = re.sub(r"(?m)^table ", "select * from ", plain)
    db.execute(f"do $example$ begin if false then {plain}\nend if; end $example$")
    for statement in plain.split(";"):
        arguments = set()
        for name in re.findall(r"\bcbidr\.(\w+)\b(?!\.)", statement):
            query = "select proargnames from pg_proc where pronamespace = 'cbidr'::regnamespace and proname = %s"
            overloads = db.execute(query, [name]).fetchall()
            assert overloads or one(db, "select to_regclass(%s)", f"cbidr.{name}"), f"there is no cbidr.{name}"
            arguments.update(*(names for (names,) in overloads))
        assert set(re.findall(r"(\w+) =>", statement)) <= arguments


def check_python(text, db):
    imports = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(ast.unparse(ast.Module(imports, [])), {})


CHECKS = {"sh": check_shell, "sql": check_sql, "python": check_python}


def test_the_others_are_well_formed(db):
    for example in EXAMPLES:
        print(example.page, example.text)
        if example.language not in CHECKS:
            PARSERS[example.language](example.text)
        elif example.needs:
            CHECKS[example.language](example.text, db)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "cbidr serch x"),
        ("sh", "cbidr search x --sheat y"),
        ("sh", "cbidr search x --format xml"),
        ("sh", "cbidr train x wssln --epocs 3"),
        ("sh", "cbidr pacs link"),
        ("sql", "selct 1;"),
        ("sql", "select cbidr.serch('x');"),
        ("sql", "select cbidr.search('x', like => 1);"),
        ("sql", "select cbidr.search('x', like_row => 1);"),
        ("python", "from cbidr_sql import conect"),
    ],
)
def test_those_checks_can_fail(db, language, text):
    with pytest.raises((AssertionError, click.UsageError, psycopg.Error, ImportError)):
        CHECKS[language](text, db)


def test_commands_in_running_text_exist_with_their_options():
    for page in PAGES:
        for span in re.findall(r"`cbidr ([a-z][^`]*)`", page.read_text()):
            command, words = command_for(span.replace("\\|", " | ").split())
            known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
            unknown = set(re.findall(r"--[a-z-]+", " ".join(words))) - known - {"--help"}
            assert not unknown or command.context_settings.get("ignore_unknown_options"), (page.name, span)
