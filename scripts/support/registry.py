"""An HTTPS server on loopback that offers one package, `answer`, to cargo, npm and pip."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# Not 127.0.0.1, which in the sandbox is the sandbox itself.
HOST = "127.0.0.2:8443"
URL = f"https://{HOST}"


def tarball(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def wheel(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def pages() -> dict[str, bytes]:
    manifest = '[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = tarball({"answer-1.0.0/Cargo.toml": manifest, "answer-1.0.0/src/lib.rs": "pub const IT: u8 = 42;"})
    listed = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    package = {"name": "answer", "version": "1.0.0"}
    versions = {"1.0.0": package | {"dist": {"tarball": f"{URL}/npm/answer.tgz"}}}
    wheel_name = "answer-1.0-py3-none-any.whl"
    return {
        "/cargo/config.json": json.dumps({"dl": f"{URL}/crates"}).encode(),
        "/cargo/an/sw/answer": json.dumps(listed).encode(),
        "/crates/answer/1.0.0/download": crate,
        "/npm/answer": json.dumps({"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": versions}).encode(),
        "/npm/answer.tgz": tarball({"package/package.json": json.dumps(package), "package/index.js": "exports.it = 42;"}),
        "/pip/answer/": f'<!DOCTYPE html><a href="/{wheel_name}">{wheel_name}</a>'.encode(),
        f"/{wheel_name}": wheel(
            {
                "answer.py": "IT = 42",
                "answer-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
                "answer-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "answer-1.0.dist-info/RECORD": "",
            }
        ),
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    served = pages()

    def do_GET(self) -> None:
        body = self.served.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests off stderr."""


class Server(ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients drop their connections when they exit."""


@contextlib.contextmanager
def serving(key: str, cert: str) -> Iterator[None]:
    address, port = HOST.split(":")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with Server((address, int(port)), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
