"""Loopback servers for the sandbox to reach, or not."""

import contextlib
import functools
import hashlib
import io
import json
import os
import select
import socket
import ssl
import subprocess
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness import write_files


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder, digests uploads, and can act as a company's proxy."""

    protocol_version = "HTTP/1.1"

    def log_request(self, *_):
        self.server.seen.append((self.requestline, dict(self.headers)))

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.server.login in (None, self.headers["Authorization"]):
            super().do_GET()
        else:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.send_header("Content-Length", "0")
            self.end_headers()

    def do_POST(self):
        digest = hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"]))).hexdigest()
        self.send_response(200)
        self.send_header("Content-Length", str(len(digest)))
        self.end_headers()
        self.wfile.write(digest.encode())

    def do_CONNECT(self):
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as onward:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: onward, onward: self.connection}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)
        self.close_connection = True


@contextlib.contextmanager
def serving(folder, certificate=None, address="127.0.0.1"):
    server = ThreadingHTTPServer((address, 0), functools.partial(Handler, directory=folder))
    server.handle_error = lambda *_: None
    server.seen, server.host = [], f"{address}:{server.server_port}"
    server.login = None
    server.url = f"http{'s' if certificate else ''}://{server.host}"
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def make_certificate(path):
    """Key and certificate in one file."""
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    options = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext {names} -keyout - -out -"
    made = subprocess.run(["openssl", *options.split()], capture_output=True, check=True)
    path.write_bytes(made.stdout)
    return path


def publish_wheel(folder, name, version="1.0"):
    info = f"{name}-{version}.dist-info"
    target = folder / "simple" / name / f"{name}-{version}-py3-none-any.whl"
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w") as wheel:
        wheel.writestr(f"{name}.py", f"print('{name} {version}')")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")


def publish_npm_package(folder, name, url):
    manifest = {"name": name, "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": f"console.log('{name} 1.0.0')"}
    with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": {**manifest, "dist": {"tarball": f"{url}/{name}.tgz"}}}
    document = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    write_files(folder, {name: json.dumps(document)})


@pytest.fixture
def site(tmp_path):
    write_files(tmp_path / "site", {"hello": "hello from the host"})
    return tmp_path / "site"


@pytest.fixture
def server(site, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving(site) as running:
        yield running
