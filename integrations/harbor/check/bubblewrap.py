"""A Harbor environment on bubblewrap, for checking the adapter where there is no Docker.

It has the host's /usr and network, and an empty root of its own. It ignores the task's Dockerfile, and is not for tasks that you do
not trust.
"""

import asyncio
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

WORKING_FOLDER = "/app"
VARIABLES = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/root"}


class Bubblewrap(BaseEnvironment):
    """Keeps one set of namespaces for the whole trial, so that a process can outlive the command that started it."""

    @staticmethod
    def type() -> str:
        return "bubblewrap"

    def _validate_definition(self) -> None:
        """There is nothing to build."""

    async def start(self, force_build: bool) -> None:
        self.root = Path(tempfile.mkdtemp())
        for folder in (WORKING_FOLDER, "/root", "/tmp", "/logs/agent", "/logs/verifier", "/logs/artifacts"):
            self._on_host(folder).mkdir(parents=True)
        arguments = ["--unshare-pid", "--die-with-parent", "--bind", str(self.root), "/", "--proc", "/proc", "--dev", "/dev"]
        for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ssl/certs", "/etc/pki"):
            arguments += ["--ro-bind-try", folder, folder]
        reader, writer = os.pipe()
        self.holder = await asyncio.create_subprocess_exec(
            *[os.environ["BWRAP"], *arguments, "--info-fd", str(writer), "sh", "-c", "echo ready; exec sleep infinity"],
            env=VARIABLES,
            pass_fds=[writer],
            stdout=asyncio.subprocess.PIPE,
        )
        os.close(writer)
        with os.fdopen(reader) as information:
            if self.holder.stdout is None or not await self.holder.stdout.readline():
                raise RuntimeError("bubblewrap did not start")
            self.first_process: int = json.load(information)["child-pid"]

    async def stop(self, delete: bool) -> None:
        # The other processes of a namespace end with its first one.
        os.kill(self.first_process, signal.SIGKILL)
        await self.holder.wait()
        shutil.rmtree(self.root)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        process = await asyncio.create_subprocess_exec(
            *["nsenter", "--target", str(self.first_process), "--mount", "--pid", *self._become(user)],
            *["env", "--chdir", cwd or WORKING_FOLDER, "bash", "-c", command],
            env=VARIABLES | (self._merge_env(env) or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        # As with `docker exec`, a command goes on when its caller stops waiting.
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=await process.wait())

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copy(source_path, self._on_host(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self._on_host(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copy(self._on_host(source_path), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self._on_host(source_dir), target_dir, dirs_exist_ok=True)

    def _on_host(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def _become(self, user: str | int | None) -> list[str]:
        """Returns the flags that make `nsenter` run a command as `user`. Here everything runs as root."""
        return []


class WithOrdinaryUser(Bubblewrap):
    """Like an image whose Dockerfile ends with `USER 1234`. Harbor is not told of such a user."""

    async def start(self, force_build: bool) -> None:
        await super().start(force_build)
        for folder in ("/", "/etc", "/etc/ssl", "/logs"):
            self._on_host(folder).chmod(0o755)
        for folder in (WORKING_FOLDER, "/tmp", "/logs/agent", "/logs/verifier"):
            self._on_host(folder).chmod(0o777)

    def _become(self, user: str | int | None) -> list[str]:
        return [] if user == "root" else ["--setuid=1234", "--setgid=1234"]
