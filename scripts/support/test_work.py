"""Ordinary work in the sandbox, with the real cargo, npm and pip. Headless, any question would be a denial."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import certificate
import registry
from scripted import Call, Run, Scratch


def shell(command: str) -> Call:
    return ("run_shell", {"command": command})


class Work(Scratch):
    def setUp(self) -> None:
        super().setUp()
        subprocess.run(["git", "init", "-q", self.scratch / "work"], check=True)
        key, self.cert = certificate.make(self.scratch)
        serving = registry.serving(key, self.cert)
        serving.__enter__()
        self.addCleanup(serving.__exit__, None, None, None)

    def quietly(self, calls: list[Call], *flags: str) -> Run:
        toolchains = {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "NVM_DIR": ".nvm"}
        env = {name: os.environ.get(name, str(Path.home() / folder)) for name, folder in toolchains.items()}
        env |= dict.fromkeys(["CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT"], self.cert)
        return self.weir({}, calls, "--auto-approve", "side_effecting", *flags, **env)

    def check(self, fetch: str, source: str, test: str, build_folder: str) -> None:
        """Fetching needs its one host and nothing else, and a failing test is then mended with no question."""
        blocked = self.quietly([shell(fetch)])
        self.assertEqual((blocked.code, blocked.outcomes), (3, ["failed"]), blocked.results)
        self.assertEqual(blocked.stderr.count("a connection to"), 1, blocked.stderr)

        fetched = self.quietly([shell(fetch)], "--allow-host", registry.HOST)
        self.assertEqual((fetched.code, fetched.outcomes), (0, ["ok"]), fetched.results)
        sent = [entry for entry in fetched.report["egress"] if entry["channel"] == "shell"]
        self.assertEqual({(entry["host"], entry["status"]) for entry in sent}, {(registry.HOST, "sent")})
        self.assertGreater(sum(entry["bytes_in"] for entry in sent), 1000)

        mend: Call = ("edit_file", {"path": source, "old": "41", "new": "42"})
        mended = self.quietly([shell(test), mend, shell(test)])
        self.assertEqual((mended.code, mended.outcomes), (0, ["failed", "ok", "ok"]), mended.results)
        self.assertEqual([change["path"] for change in mended.report["changed"] if "kind" not in change], [source])
        self.assertTrue((self.scratch / "work" / build_folder).is_dir())
        self.assertEqual(sorted(path.name for path in (self.scratch / "home").iterdir()), [".local"])

    def test_cargo(self) -> None:
        self.write(
            {
                ".gitignore": "/target",
                ".cargo/config.toml": f'[registries.own]\nindex = "sparse+{registry.URL}/cargo/"\n[net]\nretry = 0',
                "Cargo.toml": '[package]\nname = "p"\nedition = "2021"\n[dependencies]\nanswer = { version = "1", registry = "own" }',
                "src/lib.rs": "#[test]\nfn it() { assert_eq!(answer::IT, 41); }",
            }
        )
        self.check("cargo build", "src/lib.rs", "cargo test", "target")

    def test_npm(self) -> None:
        self.write(
            {
                ".gitignore": "node_modules",
                "package.json": '{"scripts": {"test": "node test.js"}, "dependencies": {"answer": "1"}}',
                "test.js": 'require("assert").equal(require("answer").it, 41);',
            }
        )
        fetch = f"npm install --registry {registry.URL}/npm/ --cafile {self.cert} --no-audit --fetch-retries 0"
        self.check(fetch, "test.js", "npm test", "node_modules")

    def test_python_venv(self) -> None:
        self.write({".gitignore": ".venv\n__pycache__", "check.py": "import answer\nassert answer.IT == 41"})
        fetch = f"python3 -m venv .venv && .venv/bin/pip install --retries 0 --index-url {registry.URL}/pip/ answer"
        self.check(fetch, "check.py", ".venv/bin/python check.py", ".venv")

    def test_a_background_server(self) -> None:
        self.write({"index.html": "served"})
        client = "import urllib.request as web; print(web.urlopen('http://localhost:8000/').read())"
        server: Call = ("run_shell", {"command": "python3 -m http.server", "background": True})
        run = self.quietly([server, shell(f'for n in $(seq 100); do python3 -c "{client}" 2>/dev/null && exit; sleep 0.1; done')])
        self.assertEqual((run.code, run.outcomes), (0, ["ok", "ok"]), run.results)
        self.assertIn("b'served'", run.results[1])
