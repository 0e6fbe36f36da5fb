"""What can be tried of docker/ without an engine."""

import os
import re
import shlex
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import psycopg
import yaml
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support.engine import one, until
from tests.support.servers import another_server, run

TOP = Path(__file__).parents[2]
COMPOSE = TOP / "docker/compose.yaml"
SERVICES = yaml.safe_load(COMPOSE.read_text())["services"]


def test_the_compose_file_is_valid_and_safe():
    subprocess.run([sys.executable, "-m", "check_jsonschema", "--builtin-schema=compose-spec", COMPOSE], check=True)
    for name, service in SERVICES.items():
        assert service["user"] in ("cbidr", "postgres")
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all(re.fullmatch(r"\$\{\w+:\?.+\}", v) for key, v in service["environment"].items() if "PASSWORD" in key)
        assert ("healthcheck" in service and "volumes" in service) or name.endswith("upgrade")


def test_the_build_gets_all_that_the_package_is_made_of():
    project = tomllib.loads((TOP / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    sent = set(re.findall(r"(?m)^!(.+)", (TOP / "docker/Dockerfile.dockerignore").read_text()))
    assert sent == {"pyproject.toml", project["project"]["readme"], *wheel["packages"], *wheel["force-include"]}


def test_its_roles_commands_and_health_checks(server, tmp_path):
    passwords = {"CBIDR_OWNER_PASSWORD": "it's the owner's", "CBIDR_WORKER_PASSWORD": "the $worker"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    (tmp_path / "tls").mkdir()

    def start(name, words):
        """On loopback, and against this test's server."""
        given = {
            key: passwords.get(value[2:].partition(":")[0], value)
            for key, value in SERVICES[name]["environment"].items()
        }
        address = conninfo_to_dict(given["CBIDR_DATABASE_URL"]) | {"host": str(database.socket_folder)}
        environment = os.environ | given | {"CBIDR_DATABASE_URL": make_conninfo(**address)}
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        words = [word.replace("0.0.0.0", "127.0.0.1").replace("8750", port) for word in words]
        process = running.enter_context(
            subprocess.Popen(words, env=environment, cwd=tmp_path, stderr=subprocess.DEVNULL)
        )
        running.callback(process.kill)
        return process

    def is_healthy(name):
        return start(name, SERVICES[name]["healthcheck"]["test"][1:]).wait() == 0

    with another_server(server) as database, ExitStack() as running:
        with psycopg.connect(database.url, autocommit=True) as admin:
            admin.execute(f"create database {SERVICES['database']['environment']['POSTGRES_DB']}")
            for setting in shlex.split(SERVICES["database"]["command"])[2::2]:
                admin.execute("alter system set {} = '{}'".format(*setting.split("=")))
            url = make_conninfo(database.url, dbname="cbidr")
            run(server, "psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", TOP / "docker/roles.sql", url, env=passwords)
            Path(one(admin, "show hba_file")).write_text("local all all scram-sha-256\n")
            admin.execute("select pg_reload_conf()")
        assert start("upgrade", SERVICES["upgrade"]["command"]).wait() == 0
        for name in ("worker", "viewer"):
            assert not is_healthy(name)
            start(name, SERVICES[name]["command"])
            until(lambda name=name: is_healthy(name))
