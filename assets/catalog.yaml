# What `weir mcp add NAME` writes into the config. A tool that no `risk` pattern names is destructive.
# Versions are fixed, since the tiers were chosen for the tools of that version.

filesystem:
  about: files of the workspace (needs npx)
  entry:
    command: npx
    args: ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "${WORKSPACE}"]
    # Reading asks, because this server knows nothing of secret files.
    risk:
      "list_*": read_only
      directory_tree: read_only
      search_files: read_only
      get_file_info: read_only
    tags: [sensitive]

git:
  about: the workspace's git history (needs uvx)
  entry:
    command: uvx
    args: ["mcp-server-git@2026.10.19", "--repository", "${WORKSPACE}"]
    risk:
      git_status: read_only
      "git_diff*": read_only
      git_log: read_only
      git_show: read_only
      git_branch: read_only
    tags: [sensitive]

memory:
  about: notes that last across sessions (needs npx)
  entry:
    command: npx
    args: ["-y", "@modelcontextprotocol/server-memory@2026.8.31"]
    env:
      MEMORY_FILE_PATH: ${HOME}/.mcp-memory.jsonl
    risk:
      read_graph: read_only
      search_nodes: read_only
      open_nodes: read_only
    tags: [sensitive]

playwright:
  about: a web browser (needs npx)
  entry:
    command: npx
    args: ["-y", "@playwright/mcp@0.0.86", "--isolated"]
    exclude: [browser_run_code_unsafe]
    tags: [untrusted_input, egress]

github:
  about: GitHub's own server (needs a token)
  entry:
    url: https://api.githubcopilot.com/mcp/
    headers:
      Authorization: Bearer ${GITHUB_TOKEN}
    risk:
      "get_*": read_only
      "list_*": read_only
      "search_*": read_only
    tags:
      "*": [untrusted_input, sensitive]
      "add_*": [egress]
      "create_*": [egress]
      "push_*": [egress]
      "update_*": [egress]
      issue_write: [egress]
      pull_request_review_write: [egress]

context7:
  about: documentation of public libraries
  entry:
    url: https://mcp.context7.com/mcp
    risk: read_only
    tags: [untrusted_input]
