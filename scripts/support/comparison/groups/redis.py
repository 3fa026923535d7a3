"""Redis: the user's own server, which runs outside the sandbox, and servers that a command starts."""

from ..case import Case, Group
from ..services import REDIS_PORT

USERS_SERVER = f"localhost:{REDIS_PORT}"


def with_own_server(server_options: str, client_options: str) -> str:
    """A command that starts a server, stores a key and stops the server."""
    client = f"redis-cli {client_options}"
    wait = f"for n in $(seq 200); do {client} ping >/dev/null 2>&1 && break; sleep 0.02; done"
    return f"redis-server {server_options} >/dev/null & {wait}; {client} set a 1 && {client} shutdown nosave && wait $!"


CASES = [
    Case("users-server", "redis-cli get greeting", withheld=str(REDIS_PORT)),
    Case("probe", "redis-cli ping >/dev/null 2>&1; true", withheld=USERS_SERVER),
    Case("users-server-needed", "redis-cli get greeting", needs=[f"host {USERS_SERVER}"], withheld=USERS_SERVER),
    Case("users-server-allowed", "redis-cli get greeting", hosts=[USERS_SERVER]),
    Case("no-server", "redis-cli -p 6390 ping", code=1),
    Case("own-server", with_own_server("--bind 127.0.0.1 --port 6391", "-p 6391")),
    Case("own-unix-socket", with_own_server("--port 0 --unixsocket redis.sock", "-s redis.sock")),
]

GROUP = Group("redis", {}, "redis-cli set greeting hello", CASES)
