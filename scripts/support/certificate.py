"""A self-signed certificate for a server on loopback."""

from __future__ import annotations

import subprocess
from pathlib import Path


def make(folder: Path) -> tuple[str, str]:
    """The paths of its key and of itself."""
    key, cert = str(folder / "key.pem"), str(folder / "cert.pem")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost".split()
    extensions = ["subjectAltName=DNS:localhost,IP:127.0.0.2", "basicConstraints=critical,CA:FALSE"]
    arguments = [word for extension in extensions for word in ("-addext", extension)]
    subprocess.run(["openssl", *request, *arguments, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return key, cert
