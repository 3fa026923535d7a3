"""Go in `~/sdk`, with settings from `go env -w` and a module cache."""

from ..case import Case, Group
from ..services import FILES_HOST, FILES_URL

MODULE = "module example.com/answer\n"

FILES = {
    "~/.served/go/example.com/answer/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
    "~/.served/go/example.com/answer/@v/v1.0.0.mod": MODULE,
    "~/.served/source/example.com/answer@v1.0.0/go.mod": MODULE,
    "~/.served/source/example.com/answer@v1.0.0/answer.go": "package answer\n\nconst It = 42\n",
    ".gitignore": "/app\n",
    "go.mod": "module example.com/app\n\ngo 1.26\n\nrequire example.com/answer v1.0.0\n",
    "main.go": 'package main\nimport "example.com/answer"\nfunc main() { println(answer.It) }\n',
}

SETUP = f"""
(cd ~/.served/source; jar --create --no-manifest --file ../go/example.com/answer/@v/v1.0.0.zip example.com/*/*)
go telemetry off
go env -w GOPROXY={FILES_URL}/go GOSUMDB=off GOTOOLCHAIN=local GOFLAGS=-modcacherw
go mod tidy
git init; git add -A; git commit -m Start
go build; go vet; rm app
"""

CASES = [
    Case("env", "go version && go env GOROOT GOPATH GOCACHE GOPROXY GOFLAGS"),
    # The program holds the path of each module's source, which without namespaces is in a private cache.
    Case("build", "go build && ./app", needs_namespaces=True),
    Case("build-trimmed", "go build -trimpath && ./app"),
    Case("run", "go vet && go run ."),
    Case("fmt", "go fmt"),
    Case("install", "go install && app"),
    Case("download", "go clean -modcache && go mod vendor", hosts=[FILES_HOST]),
]

GROUP = Group("go", FILES, SETUP, CASES)
