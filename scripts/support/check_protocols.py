"""One dictated edit through each protocol. Usage: check_protocols.py WEIR URL MODEL PROTOCOL..."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TASK = "In the file './calc.py', replace the text 'a - b' with 'a + b'."
# A small model on a CPU reads each further tool for a quarter of a minute.
DISABLED = ["read_file", "list_files", "search", "write_file", "run_shell", "web_fetch", "delegate"]


def check(weir: str, url: str, model: str, protocol: str) -> bool:
    """Whether the edit was made, and the server then took the history with its call and result."""
    with tempfile.TemporaryDirectory() as folder:
        work, own = Path(folder, "work"), Path(folder, "weir")
        work.mkdir()
        own.mkdir()
        (work / "calc.py").write_text("def add(a, b):\n    return a - b\n")
        provider = {"url": url, "protocol": protocol, "max_output_tokens": 100}
        config = {"model": f"real/{model}", "providers": {"real": provider}, "tools": {"disabled": DISABLED}}
        (own / "config.yaml").write_text(json.dumps(config))
        done = subprocess.run(
            [weir, "-p", "--json", "--auto-approve", "side_effecting", "--max-steps", "3", TASK],
            cwd=work,
            env={"HOME": str(Path(folder, "home")), "WEIR_HOME": str(own), "PATH": os.environ["PATH"]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        report = json.loads(done.stdout)
        is_good = "a + b" in (work / "calc.py").read_text() and report["status"] == "answered"
    calls = ", ".join(f"{call['tool']} {call['outcome']}" for call in report["calls"])
    print(f"  {'ok' if is_good else 'FAILED':6} {protocol:16} {calls}; {report['error'] or report['answer']!r}", flush=True)
    return is_good


def main() -> None:
    weir, url, model, *protocols = sys.argv[1:]
    results = [check(os.path.abspath(weir), url, model, protocol) for protocol in protocols]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
