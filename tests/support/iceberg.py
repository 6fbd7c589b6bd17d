"""Catalogs to publish to, and a small server for the part of Iceberg's REST specification that a writer uses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from pyiceberg import exceptions
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest, Table

from patternops_core.contracts.provider import Site
from patternops_core.providers.iceberg.catalogs import open_catalog
from patternops_core.providers.iceberg.connection import IcebergConnection
from patternops_core.providers.iceberg.provider import Options
from tests.support.s3 import write_profile

TOKEN = "a-token-for-tests-91c2"
SECRET = "a-secret-for-tests-55e0"
_STATUSES = {
    exceptions.NoSuchTableError: 404,
    exceptions.NoSuchNamespaceError: 404,
    exceptions.CommitFailedException: 409,
    exceptions.TableAlreadyExistsError: 409,
    exceptions.NamespaceAlreadyExistsError: 409,
}


class Lake:
    """The project's connection `lake`, and its table `shop.t` as any other client sees it."""

    def __init__(self, project, **options):
        write_profile(project, connections={"lake": {"type": "iceberg", **options}})
        self._opened = (Options(**options), Site(project.root, project.root))
        self.connection = IcebergConnection(*self._opened)

    def catalog(self):
        with open_catalog(*self._opened) as catalog:
            return catalog

    def table(self):
        return self.catalog().load_table("shop.t")

    def rows(self, snapshot_id=None):
        records = self.table().scan(snapshot_id=snapshot_id).to_arrow().to_pylist()
        return sorted((tuple(each.values()) for each in records), key=repr)


class RestServer(ThreadingHTTPServer):
    """Keeps its tables in a SQL catalog. `on_commit` is given the commit to make, and returns the answer."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tables = SqlCatalog("rest", uri=f"sqlite:///{folder}/rest.db", warehouse=f"file://{folder}/rest")
        self.on_commit = lambda commit: commit()
        self._turn = threading.Lock()

    def answer(self, method, steps, body):
        match method, steps:
            case "GET", ["config"]:
                return 200, {"defaults": {}, "overrides": {}}
            case "GET", ["namespaces"]:
                return 200, {"namespaces": self.tables.list_namespaces()}
            case "POST", ["namespaces"]:
                self.tables.create_namespace(tuple(body["namespace"]))
                return 200, body
            case "GET", ["namespaces", space]:
                return 200, {"namespace": [space], "properties": self.tables.load_namespace_properties(space)}
            case "POST", ["namespaces", space, "tables"] if body["stage-create"]:
                schema = Schema.model_validate(body["schema"])
                staged = self.tables.create_table_transaction(
                    (space, body["name"]), schema, properties=body["properties"]
                )
                return 200, {"metadata": json.loads(staged.table_metadata.model_dump_json())}
            case "GET", ["namespaces", space, "tables", name]:
                return _loaded(self.tables.load_table((space, name)))
            case "POST", ["namespaces", space, "tables", name]:
                return self.on_commit(lambda: self._commit((space, name), body))
        return _error(400, "BadRequestException")

    def _commit(self, identifier, body):
        request = CommitTableRequest.model_validate(body)
        with self._turn:
            named = Table(identifier, None, "", None, self.tables)
            return _loaded(self.tables.commit_table(named, request.requirements, request.updates))


def _loaded(table):
    return 200, {
        "metadata-location": table.metadata_location,
        "metadata": json.loads(table.metadata.model_dump_json()),
    }


def _error(status, type_):
    return status, {"error": {"message": "words of the server", "type": type_, "code": status}}


def refusal(status):
    return _error(status, "Exception")


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        steps = urlsplit(self.path).path.split("/")[2:]
        try:
            if steps == ["oauth", "tokens"] and f"client_secret={SECRET}" in body.decode():
                status, answer = 200, {"access_token": TOKEN, "token_type": "bearer"}
            elif self.headers.get("Authorization") == f"Bearer {TOKEN}":
                status, answer = self.server.answer(self.command, steps, json.loads(body or "{}"))
            else:
                status, answer = _error(401, "NotAuthorizedException")
        except tuple(_STATUSES) as error:
            status, answer = _error(_STATUSES[type(error)], type(error).__name__)
        content = json.dumps(answer).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = serve  # noqa: N815
