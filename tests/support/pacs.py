"""A proxy that puts faults in front of the real Orthanc, and a database that is linked through it."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from cbidr_sql.client.arguments import named
from tests.support.engine import one, work
from tests.support.orthanc import PASSWORD, USER, instance

ROUTES = ["index", "rest", "dicomweb"]  # the index with WADO-RS, the index with Orthanc's API, DICOMweb alone


class Proxy(ThreadingHTTPServer):
    """`fault(path, query, forward)` gives the response, or None to hang up. `forward(query)` asks Orthanc."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.http = httpx.Client(base_url=target, trust_env=False)
        self.paths = []
        self.mend()

    def mend(self):
        self.fault = lambda path, query, forward: forward(query)

    def go_down(self):
        self.fault = lambda *_: None

    def change_lists(self, change):
        """`change(path, query, rows_for)` gives the rows of each QIDO answer."""

        def fault(path, query, forward):
            if not path.endswith(("/studies", "/series", "/instances")):
                return forward(query)
            return httpx.Response(200, json=change(path, query, lambda query: forward(query).json()))

        self.fault = fault


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        self.server.paths.append(parts.path)
        headers = {
            name: self.headers[name] for name in ("accept", "accept-encoding", "authorization") if name in self.headers
        }
        self.server.last_headers = headers
        response = self.server.fault(
            parts.path,
            {name: values if len(values) > 1 else values[0] for name, values in parse_qs(parts.query).items()},
            lambda query: self.server.http.get(parts.path, params=query, headers=headers),
        )
        if response is not None:
            with suppress(ConnectionError):
                self.send_response(response.status_code)
                for name in {"content-type", "content-length", "location"} & response.headers.keys():
                    self.send_header(name, response.headers[name])
                self.end_headers()
                self.wfile.write(response.content)

    def log_message(self, *_):
        pass


@contextmanager
def proxy_to(target):
    with Proxy(target) as proxy, proxy.http:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class Hospital:
    """Its PACS is called `main`, and its collection `cases`."""

    def __init__(self, db, url, orthanc, proxy, pictures):
        self.db, self.url, self.orthanc, self.proxy, self.pictures = db, url, orthanc, proxy, pictures
        self.ids = {}

    def store(self, study, number, picture=None, **tags):
        picture = self.pictures[10 * study + number if picture is None else picture]
        self.ids[study, number] = self.orthanc.store(instance(picture, study, number, **tags))

    def fill(self, studies=3, each=2):
        for study in range(studies):
            for number in range(1, each + 1):
                self.store(study, number, StudyDate=f"20{study + 10}0304")

    def delete(self, study, number):
        self.orthanc.delete(self.ids.pop((study, number)))

    def call(self, function, **arguments):
        listed, values = named(arguments)
        self.db.execute(sql.SQL("select cbidr.{}({})").format(sql.Identifier(function), listed), values)

    def register(self, route="index", **arguments):
        defaults = {
            "name": "main",
            "url": self.proxy.url + ("" if route == "rest" else "/dicom-web"),
            "api": "orthanc" if route == "rest" else "dicomweb",
            "username": USER,
            "password": PASSWORD,
            "index": conninfo_to_dict(self.orthanc.index_url) if route in ("index", "rest") else None,
        }
        self.call("register_pacs", **defaults | arguments)

    def link(self, **arguments):
        """With no descriptor unless one is named: most tests are about rows."""
        self.call("link_pacs", **{"collection": "cases", "pacs": "main", "descriptors": []} | arguments)
        work(self.url)

    def sync(self, quick=False):
        self.call("sync_pacs", collection="cases", quick=quick)
        work(self.url)

    def uids(self, relation="cases"):
        return {uid for (uid,) in self.db.execute(f"select sop_instance_uid from {relation}")}

    def stored_uids(self):
        return {row["MainDicomTags"]["SOPInstanceUID"] for row in self.orthanc.ask("GET", "/instances?expand")}

    def problem(self):
        return one(self.db, "select problem from cbidr.pacs_links where collection = 'cases'::regclass")
