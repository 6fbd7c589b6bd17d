"""A real HTTP server on the loopback interface, which answers as a test tells it to."""

import json
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qsl


@dataclass
class Request:
    target: str
    headers: Message
    method: str
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


@dataclass
class Reply:
    body: object = b""
    """Bytes, or a value to send as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    """None leaves a header out."""
    hang_up: bool = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := Request(self.path, self.headers, self.command, content))
        reply = self.server.answer(request)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body, indent=1).encode()
        self.close_connection = reply.hang_up
        if reply.status:
            self.send_response_only(reply.status)
            for name, value in ({"Content-Length": len(body)} | reply.headers).items():
                if value is not None:
                    self.send_header(name, value)
            with suppress(ConnectionError):  # A refusal's body is not read.
                self.end_headers()
                self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def do_CONNECT(self):
        self.do_GET()

    def handle(self):
        with suppress(ConnectionError):  # A client may hang up on a body that it does not need.
            super().handle()


class Api(ThreadingHTTPServer):
    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.answer = lambda request: Reply(status=404)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def replies(self, *replies):
        """One for each request, in order."""
        left = list(replies)
        self.answer = lambda request: left.pop(0)

    def pages(self, *replies):
        """One for each different request, in order. A request that comes again gets the same reply."""
        left, given = list(replies), {}

        def answer(request):
            if (key := (request.target, request.body)) not in given:
                given[key] = left.pop(0)
            return given[key]

        self.answer = answer

    @property
    def targets(self):
        return [request.target for request in self.requests]


def write_profile(project, url, options=""):
    project.write(
        "patternops.yaml",
        f"profiles: {{dev: {{connections: {{api: {{type: http, url: '{url}', {options}}}}}}}}}",
    )


def connect(project, url, options="", acquire="", stage="", header="", name="v1/orders"):
    """A profile with the connection `api`, and a stage `s` that reads from it and is not retried."""
    write_profile(project, url, options)
    project.pipeline(
        f"s: {{acquire: {{from: api, object: '{name}', {acquire}}}, policy: {{retry: {{max: 0}}}}, {stage}}}",
        header=header,
    )


def rows(*ids):
    return [{"id": each} for each in ids]


def stored_ids(project, **arguments):
    project.complete(**arguments)
    return project.column("select id from p.s order by id")


def self_signed(path):
    """Write a key and its certificate for 127.0.0.1."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    return path
