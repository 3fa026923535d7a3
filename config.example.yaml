# weir needs no config to start. To use this one, copy it to ~/.config/weir/config.yaml,
# keep the parts that you need, and run `weir config check`.
#
# ${VAR} and ${VAR:-default} come from the environment, then from the .env next to this file.
# ${file:PATH} is a file's content, and ${WORKSPACE} is the root of the repository you are in.

# provider/model. These providers need no entry below: anthropic, openai, gemini, openrouter,
# deepseek, groq, mistral, azure, bedrock and vertex (with their usual variables), chatgpt (after
# `weir login chatgpt`), and ollama, llamacpp and lmstudio. See docs/reference/providers.md.
model: local/qwen3
models: {fast: local/qwen3}      # aliases, for `model`, agents, --model and /model
effort: medium                   # optional: none | low | medium | high | xhigh | max
# check: cargo test              # run when the model has changed files and answers
# plugins: {NAME@SOURCE: true}   # plugins that Claude Code has installed
notify: bell                     # when weir needs you: bell | desktop | off

keys:                            # the REPL's keys; docs/reference/keys.md lists the actions
  new_line: [shift+enter, ctrl+j]

providers:
  local:
    protocol: openai_chat        # or openai_responses, anthropic, ollama
    url: http://127.0.0.1:8080/v1
    api_key: ${LOCAL_KEY:-none}
    # api_key_command: pass show local     # instead of api_key; runs again after a 401
    # auth: {kind: oauth2, issuer: "https://sso.example.com", client_id: weir}   # as for an MCP server
    headers: {X-Team: blue}      # optional
    context_window: 32768        # optional: without it, weir asks the server
    max_output_tokens: 8000      # optional
    price: {input: 0, output: 0} # optional: US dollars for a million tokens
    first_token_timeout: 15m
    idle_timeout: 5m

policy:
  auto_approve: read_only        # runs without asking: none | read_only | side_effecting | destructive
  airgap: false                  # true: block all network use except a local model
  quarantine: gate               # after a possible prompt injection: gate | warn | off
  approval_timeout: 300          # seconds until an unanswered prompt is denied; 0 waits for ever
  allow_hosts: [docs.rs, "*.example.com", "localhost:8000"]   # web_fetch and commands may connect to these
  deny_hosts: []                 # nothing may connect to these
  allow_trifecta: false          # true: no extra approval prompt for a tool tagged egress

tools:
  disabled: []                   # hidden from the model, such as web_fetch or "mcp_files_write*"

# search: {server: internal-docs, tool: search}    # gives the model web_search; see docs/reference/contracts.md

agents:                          # chosen with --agent or /agent; see docs/reference/agents.md
  reviewer:
    description: Finds faults, and changes nothing.
    instruction: Report each fault with its file and line.
    tools: [read_file, list_files, search]
    servers: {files: ["read_*"]}

skills:                          # also skills/NAME/SKILL.md next to this file; see docs/reference/skills.md
  max_loaded: 8
  max_bytes: 131072
  sources: []                    # such as {server: internal-docs, discover: auto, filter: ["*"]}
  define:
    - {name: shipped, description: A release went out., body: Keep release notes short., emits: [deploy.done]}

automations:                     # each starts a turn on an event; see docs/reference/automation.md
  - {on: deploy.done, agent: main, prompt: Add this release to CHANGELOG.md., max_per_hour: 30}
  - {name: files, steps: [{tool: list_files, arguments: {path: .}, timeout: 30s, retry: 0}]}  # for `weir run files`; see docs/reference/workflows.md

hooks: []                        # such as {on: call.after, match: edit_file, command: cargo fmt, access: write, timeout: 60}

sandbox:
  enabled: true                  # false: every command is unsandboxed, destructive and untracked
  read: []                       # further paths that commands may read
  write: []                      # further paths that commands may write
  limits:                        # a command that exceeds one of these is stopped
    processes: 8192
    # memory: 12GiB              # by default, four fifths of the machine's memory
    tmp: 32GiB

storage:
  budget: 2GiB                   # for all of weir's state; the oldest checkpoints and caches are pruned to fit

mcp:
  connect_timeout: 20            # seconds, or "20s", "2m"; weir reports a slower server and tries again
  call_timeout: 60               # how long a call may be silent; a progress report restarts it
  max_call_time: 600             # how long a whole call may take
  review: changes                # all: every tool is hidden until you have accepted its description
  # aauth: {provider: https://agents.example.com, key_file: agent.pem}   # signs for servers without `auth`
  watch: false                   # true: saving this file reloads it
  tool_budget: 8000              # tokens per request; above it, tools are deferred behind find_tools
  servers:
    files:                       # its tools are named mcp_files_<tool>
      command: npx               # `command` means stdio
      args: ["-y", "@modelcontextprotocol/server-filesystem", "${WORKSPACE}"]
      risk:                      # one tier for all tools, or one per pattern; the rest are destructive
        "read_*": read_only
        "list_*": read_only

    github:
      enabled: false
      command: npx
      args: ["-y", "@modelcontextprotocol/server-github"]
      env:                       # a server inherits only a few basics, and none of your keys
        GITHUB_PERSONAL_ACCESS_TOKEN: ${GITHUB_TOKEN}
      sandbox:                   # optional: sandbox it, and record what it sends
        hosts: [api.github.com]  # npx also needs your package registry's host

    internal-docs:
      enabled: false
      transport: http            # `url` means http; write sse for the older transport
      url: https://mcp.example.com/mcp
      headers:
        Authorization: Bearer ${EXAMPLE_TOKEN}
      # auth: {kind: oauth2}     # instead of that header; see docs/reference/auth.md for the other kinds
      risk: read_only
      required: false            # true: weir does not run without it
      call_timeout: 2m
      rate: 60/1m                # a further call waits
      breaker: {failures: 5, cooldown: 30s}        # calls fail at once while it is down
      ns: docs                   # its tools are named mcp_docs_<tool>
      allow: ["get_*", search]   # every other tool is hidden from the model
      exclude: [get_secret]      # wins over allow
      tags: {"*": [untrusted_input, sensitive]}    # the third tag is egress
      notes: {search: Prefer the v2 index.}        # added to that tool's description
