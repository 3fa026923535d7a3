"""A conda environment inside the project, which install.sh made."""

import registry

from ..case import Case, Group

FILES = {
    ".gitignore": "/env\n",
    # The default context reads the environment's own cacert.pem.
    "main.py": "import sqlite3, ssl, sys\nprint(sys.prefix, sqlite3.sqlite_version, ssl.create_default_context().cert_store_stats())\n",
}

SETUP = """
env/bin/python main.py; env/bin/pip list
git init; git add -A; git commit -m Start
"""

CASES = [
    Case("activate", 'eval "$(micromamba shell hook -s bash)" && micromamba activate ./env && env -u SSL_CERT_FILE python main.py'),
    Case("list", "micromamba list --prefix ./env"),
    Case("pip-install", "micromamba run --prefix ./env pip install answer", hosts=[registry.HOST]),
]

GROUP = Group("conda", FILES, SETUP, CASES)
