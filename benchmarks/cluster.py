"""Databases on a Citus cluster that someone else runs, and a count of what crosses between its machines."""

import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from cbidr_sql.database import schema

URL_VARIABLE = "CBIDR_TEST_CITUS_URL"
NODES = "select nodeid, nodename, nodeport from pg_dist_node where groupid <> 0 and noderole = 'primary' order by 1"


class Cluster:
    """`url` is a superuser's, for a database on the coordinator that has the nodes added."""

    def __init__(self, url: str) -> None:
        self.url = url
        with psycopg.connect(url) as db:
            self.nodes = [(host, port) for _, host, port in db.execute(NODES)]
            self.coordinator = db.execute("select nodename, nodeport from pg_dist_node where groupid = 0").fetchall()[0]

    def urls(self, **changes: Any) -> list[str]:
        """The coordinator's, then each node's."""
        nodes = (make_conninfo(self.url, host=host, port=port, **changes) for host, port in self.nodes)
        return [make_conninfo(self.url, **changes), *nodes]

    def everywhere(self, *statements: str, **changes: Any) -> None:
        for url in self.urls(**changes):
            with psycopg.connect(url, autocommit=True) as db:
                for statement in statements:
                    db.execute(statement)

    def create(self, name: str, template: str | None = None, owner: str | None = None) -> str:
        """A database with cbidr installed. Citus has each machine make its own."""
        self.drop(name)
        self.everywhere(f"create database {name} template {template or 'template0'} owner {owner or 'default'}")
        url = self.urls(dbname=name)[0]
        if template is None:
            self.everywhere("create extension citus", dbname=name)
            with psycopg.connect(url, autocommit=True) as db:
                db.execute("select citus_set_coordinator_host(%s, %s::int)", self.coordinator)
                for node in self.nodes:
                    db.execute("select citus_add_node(%s, %s::int)", node)
                db.execute("create extension vector")
            schema.upgrade(make_conninfo(url, user=owner))
        return url

    def freeze(self, name: str) -> None:
        """Ends Citus's own sessions there, so that it can serve as a template."""
        self.everywhere(f"alter database {name} allow_connections false")
        self.everywhere(f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '{name}'")

    def drop(self, name: str) -> None:
        dropping = f"drop database if exists {name} with (force)"
        for _ in range(3):
            with suppress(psycopg.errors.ObjectInUse):  # Citus's daemon can miss the signal while it starts
                return self.everywhere(dropping)
        self.everywhere(dropping)


@dataclass
class Traffic:
    statements: int = 0
    sent: int = 0  # bytes, to the nodes
    rows: int = 0
    received: int = 0


class _Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to one node. It reads PostgreSQL's protocol, so they must not be encrypted."""

    daemon_threads = True

    def __init__(self, node: tuple[str, int], traffic: Traffic, lock: threading.Lock) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.node, self.traffic, self.lock = node, traffic, lock

    def finish_request(self, request: Any, client_address: Any) -> None:
        with socket.create_connection(self.node) as node, suppress(OSError):
            for end in (request, node):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_answers, args=(node, request), daemon=True).start()
            while data := request.recv(1 << 16):
                with self.lock:
                    self.traffic.sent += len(data)
                node.sendall(data)

    def _pass_answers(self, node: socket.socket, coordinator: socket.socket) -> None:
        unread = b""
        with suppress(OSError):
            while data := node.recv(1 << 16):
                unread, start = unread + data, 0
                with self.lock:
                    self.traffic.received += len(data)
                    while start + 5 <= len(unread):
                        kind, length = struct.unpack_from("!cI", unread, start)
                        if start + 1 + length > len(unread):
                            break
                        self.traffic.rows += kind == b"D"
                        self.traffic.statements += kind == b"Z"
                        start += 1 + length
                unread = unread[start:]
                coordinator.sendall(data)


@contextmanager
def watching(url: str) -> Iterator[Traffic]:
    """Counts for sessions that begin inside it. The coordinator must run on this machine."""
    traffic, lock = Traffic(), threading.Lock()
    with psycopg.connect(url, autocommit=True) as db, ExitStack() as relays:
        for id, host, port in db.execute(NODES).fetchall():
            relay = relays.enter_context(_Relay((host, port), traffic, lock))
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            relays.callback(relay.shutdown)
            address = f"host=127.0.0.1 port={relay.server_address[1]}"
            db.execute("insert into pg_dist_poolinfo values (%s, %s)", [id, address])
            relays.callback(db.execute, "delete from pg_dist_poolinfo where nodeid = %s", [id])
        yield traffic
