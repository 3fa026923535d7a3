"""Certificates for servers and clients on loopback."""

from __future__ import annotations

import subprocess
from pathlib import Path

Pair = tuple[str, str]


def make(folder: Path, name: str = "own", names: str = "DNS:localhost,IP:127.0.0.2", signer: Pair | None = None) -> Pair:
    """The paths of its key and of itself. It signs itself unless it has a `signer`, and with no `names` it is one."""
    key, cert = str(folder / f"{name}.key"), str(folder / f"{name}.crt")
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name}".split()
    extensions = [f"subjectAltName={names}", "basicConstraints=critical,CA:FALSE"] if names else []
    arguments = [word for extension in extensions for word in ("-addext", extension)]
    arguments += ["-CAkey", signer[0], "-CA", signer[1]] if signer else []
    subprocess.run(["openssl", *request, *arguments, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return key, cert
