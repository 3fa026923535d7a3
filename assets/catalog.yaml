# What `weir mcp add NAME` writes into the config. A tool that no `risk` pattern names is destructive.
# Versions are fixed, since the tiers were chosen for the tools of that version. A remote server's tools
# change by themselves, so its entry names the reads and treats every other tool as a write.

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
    # No tool is `read_only`, because those that look at a page can also write a file.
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
      actions_get: read_only
      actions_list: read_only
      find_duplicate: read_only
      github_support_docs_search: read_only
      issue_dependency_read: read_only
      issue_read: read_only
      projects_get: read_only
      projects_list: read_only
      pull_request_read: read_only
      ui_get: read_only
    # Others may see any write, so a tool has `egress` unless it is known to be a read.
    tags: [untrusted_input, sensitive, egress]
    untag:
      "get_*": [egress]
      "list_*": [egress]
      "search_*": [egress]
      actions_get: [egress]
      actions_list: [egress]
      find_duplicate: [egress]
      github_support_docs_search: [egress]
      issue_dependency_read: [egress]
      issue_read: [egress]
      projects_get: [egress]
      projects_list: [egress]
      pull_request_read: [egress]
      ui_get: [egress]

context7:
  about: documentation of public libraries
  entry:
    url: https://mcp.context7.com/mcp
    risk:
      resolve-library-id: read_only
      "query-*": read_only
      "get-*": read_only
    tags: [untrusted_input, egress]
    untag:
      resolve-library-id: [egress]
      "query-*": [egress]
      "get-*": [egress]

exa:
  about: web search, from Exa's own server (needs no key)
  entry:
    url: https://mcp.exa.ai/mcp
    # Its other tools fetch any URL, which would be a way around the rules about hosts.
    allow: [web_search_exa]
    risk:
      web_search_exa: read_only
    tags: [untrusted_input, egress]
    untag:
      web_search_exa: [egress]
  search:
    tool: web_search_exa
    arguments:
      query: "${query}"
      numResults: "${limit}"
