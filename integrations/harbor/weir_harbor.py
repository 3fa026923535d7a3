"""Runs weir as an agent in Harbor. docs/guides/harbor.md says how to use it."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any, ClassVar

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

FOLDER = "/installed-agent/weir"
BINARY = f"{FOLDER}/weir"
WEIR_HOME = f"{FOLDER}/home"
INSTRUCTION = f"{FOLDER}/instruction.md"
PROCESS_ID = f"{FOLDER}/pid"

FINISHED_EXIT_CODES = (0, 3, 4, 5)
"""The model had its turn, even if a call was denied, a limit was reached or a check failed. The verifier judges the rest."""

PROVIDER_VARIABLES = ("API_KEY", "AUTH_TOKEN", "BASE_URL")
"""The endings of the variables that go from the host to weir, after the name of the model's provider."""

HAS_CERTIFICATES = "test -s /etc/ssl/certs/ca-certificates.crt || test -s /etc/pki/tls/certs/ca-bundle.crt"


class WeirOptions(InstalledAgentOptions):
    """What `--ak NAME=VALUE` can set."""

    binary: str | None = Field(default=None, description="A Linux build of weir on the host. By default, the one on PATH.")
    max_steps: int | None = Field(default=None, ge=1, description="How many replies the model may make.")
    budget: float | None = Field(default=None, gt=0, description="The most that the model may cost in one trial, in US dollars.")


class Weir(BaseInstalledAgent):
    """Copies weir into the task's container, and runs one headless turn there."""

    capabilities = AgentCapabilities(atif=True, native_config=True, native_web_tools=True, reasoning_effort=True)
    options_model = WeirOptions
    options: WeirOptions

    CONTAINER_FLAGS: ClassVar[list[str]] = ["--throwaway"]

    @staticmethod
    def name() -> str:
        return "weir"

    def get_version_command(self) -> str:
        return f"{BINARY} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.strip().removeprefix("weir ")

    async def install(self, environment: BaseEnvironment) -> None:
        binary = self.options.binary or shutil.which("weir")
        if not binary or not Path(binary).expanduser().is_file():
            raise RuntimeError(f"cannot find {binary or 'weir on PATH'}; name a Linux build with --ak binary=FILE")
        has_certificates = (await environment.exec(HAS_CERTIFICATES)).return_code == 0
        await self.ensure_system_dependencies(environment, ("bash",) if has_certificates else ("bash", "ca_certificates"))
        await self.exec_as_root(environment, f"mkdir -p {FOLDER}")
        await environment.upload_file(Path(binary).expanduser().resolve(), BINARY)
        await self.exec_as_root(environment, f"chmod 755 {BINARY}")
        tried = await environment.exec(self.get_version_command())
        if tried.return_code != 0:
            raise RuntimeError(
                f"{binary} does not run in the task's container: {tried.stderr or tried.stdout}\n"
                "Use a static build for the container's processor, as scripts/package makes on Linux."
            )

    async def configure(self, environment: BaseEnvironment) -> None:
        await self.exec_as_root(environment, f"mkdir -p {WEIR_HOME}")
        if (config := self.config_source) is not None:
            text = config.read_text() if isinstance(config, Path) else json.dumps(config)
            await self._upload_config_text(environment, content=text, remote_path=f"{WEIR_HOME}/config.yaml", filename="config.yaml")

    @with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        # In a file, the instruction passes through no shell, and a `pkill -f` for one of its words cannot match weir.
        # A first word such as /app would be taken for the name of a skill.
        prompt = f"\n{instruction}" if instruction.startswith("/") else instruction
        await self._upload_config_text(environment, content=prompt, remote_path=INSTRUCTION, filename="instruction.md")
        # Harbor does not know the user if it comes from the image, and each step of a task may have another.
        user = (await self.exec_as_agent(environment, "id -u")).stdout.split()[-1]
        await self.exec_as_root(environment, f"chown -R {shlex.quote(user)} {FOLDER}")
        weir = shlex.join([BINARY, *self._arguments()])
        command = f"echo $$ >{PROCESS_ID} && exec {weir} </dev/null >{self._log('events.jsonl')} 2>{self._log('stderr.txt')}"
        try:
            # `exec_as_agent` would pass the two ends of each key to Harbor's logger.
            result = await environment.exec(command, env={"WEIR_HOME": WEIR_HOME, **self._provider_variables()})
        except BaseException:
            await self._stop(environment)
            raise
        finally:
            await self._export_trajectory(environment)
        if result.return_code not in FINISHED_EXIT_CODES:
            # Harbor decides from the message whether the error is one to retry.
            result.stderr = (await environment.exec(f"tail -n 5 {self._log('stderr.txt')}")).stdout
            raise self._classify_exec_error(weir, result)

    def populate_context_post_run(self, context: AgentContext) -> None:
        path = self.logs_dir / "trajectory.json"
        if not path.is_file():
            return
        totals: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))["final_metrics"]
        context.n_input_tokens = totals["total_prompt_tokens"]
        context.n_cache_tokens = totals["total_cached_tokens"]
        context.n_output_tokens = totals["total_completion_tokens"]
        context.cost_usd = totals["total_cost_usd"]

    def _arguments(self) -> list[str]:
        arguments = ["-p", "--events", "--no-stdin", f"--prompt-file={INSTRUCTION}", *self.CONTAINER_FLAGS]
        arguments.append("--deny-tool=web_*" if self.options.disable_web_search else "--allow-host=*")
        values = {
            "--model": self.model_name,
            "--effort": self.options.reasoning_effort,
            "--max-steps": self.options.max_steps,
            "--budget": self.options.budget,
        }
        return arguments + [f"{flag}={value}" for flag, value in values.items() if value is not None]

    def _provider_variables(self) -> dict[str, str]:
        """Returns the variables of this model's provider alone, so that no other key enters the container."""
        provider = (self.model_name or "").partition("/")[0].upper().replace("-", "_")
        names = [f"{provider}_{ending}" for ending in PROVIDER_VARIABLES]
        return {name: value for name in names if (value := self._get_env(name))}

    def _log(self, name: str) -> str:
        """Returns the path of one of the agent's logs in the container, quoted for a shell."""
        return shlex.quote(str(self.environment_logs_dir / name))

    async def _stop(self, environment: BaseEnvironment) -> None:
        """Ends weir when its time is up. It would otherwise go on working, and spending, while the verifier runs."""
        wait = 'for _ in $(seq 100); do kill -0 "$id" || exit 0; sleep 0.1; done'
        await environment.exec(f'id=$(cat {PROCESS_ID}) && kill "$id" && {{ {wait}; kill -KILL "$id"; }}', timeout_sec=30)

    async def _export_trajectory(self, environment: BaseEnvironment) -> None:
        variables = {"WEIR_HOME": WEIR_HOME}
        listed = await environment.exec(f"{BINARY} sessions --all --json 2>/dev/null", env=variables, timeout_sec=30)
        sessions = json.loads(listed.stdout or "[]") if listed.return_code == 0 else []
        latest = next((session["id"] for session in sessions if not session["automatic"]), None)
        if latest is None:
            self.logger.warning("weir saved no session, so there is no trajectory; see stderr.txt")
            return
        path = self._log("trajectory.json")
        command = f"{BINARY} sessions export --atif {shlex.quote(latest)} >{path} || {{ test -s {path} || rm -f {path}; false; }}"
        exported = await environment.exec(command, env=variables, timeout_sec=60)
        if exported.return_code != 0:
            self.logger.warning("the trajectory is missing or incomplete: %s", exported.stderr or exported.stdout)
