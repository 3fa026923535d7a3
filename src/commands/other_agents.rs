//! The slash commands, flags and subcommands of Claude Code and Codex that weir lacks, each with
//! what to use instead.

const NO_SUCH_THING: &str = "weir has no such thing.";

/// Names, separated by spaces, and what to tell a user who types one of them. A bare word is a
/// subcommand.
const POINTERS: &[(&str, &str)] = &[
    // Conversations.
    ("/new /reset", "In weir that is /clear."),
    ("/continue", "In weir that is /resume."),
    ("/checkpoint", "In weir that is /rewind."),
    ("/branch", "In weir that is /fork."),
    ("/side", "In weir that is /btw."),
    ("/recap", "Ask for one with /btw, which keeps it out of the conversation."),
    ("/cost /usage /stats", "In weir that is /context."),
    (
        "/autocompact --autocompact",
        "weir compacts by itself when the window fills, and /compact does it now.",
    ),
    ("/archive /delete rm", "`weir sessions delete ID` deletes a session."),
    ("/mention", "Type @ and a path to attach a file."),
    ("/memory /memories", "Edit AGENTS.md, here or in the config folder; /clear reads it again."),
    ("resume", "Use weir --resume, or weir -c for the latest session."),
    ("--last", "Use -c, which resumes the latest session."),
    ("--session-id", "weir chooses each session's id, and --resume ID resumes one."),
    ("--all", "`weir sessions --all` lists the sessions of every workspace."),
    ("fork --fork-session", "Resume the session, and then use /fork."),
    ("--name -n", "Use /rename in the REPL."),
    (
        "--no-session-persistence --ephemeral",
        "weir saves every session, and `weir sessions delete ID` deletes one.",
    ),
    ("--image -i", "Put the image's path in the prompt."),
    ("--init-only", "--init runs the Setup hooks at the first message."),
    // Changes.
    ("/code-review /ultrareview /simplify ultrareview", "In weir that is /review, in the REPL."),
    ("/security-review", "In weir that is /review security."),
    ("/ultraplan", "In weir that is /plan."),
    ("/verify", "--check COMMAND runs your tests whenever the model has changed files."),
    ("/cd --cd", "Start weir in that folder or with -C DIR. /add-dir adds a folder."),
    ("/pwd", "!pwd prints the folder."),
    // Approvals and the sandbox.
    ("/permissions /approvals /allowed-tools /status /sandbox", "In weir that is /policy."),
    (
        "/fewer-permission-prompts /auto-mode-setup /approve auto-mode",
        "/policy allow RULE lets calls run without asking.",
    ),
    ("/sandbox-add-read-dir", "In weir that is /policy allow read PATH."),
    ("/setup-default-sandbox sandbox", "The sandbox is on by default, and `weir doctor` tests it."),
    ("execpolicy --rules", "`weir policy rules` lists the rules, including those of Codex."),
    (
        "--dangerously-skip-permissions --allow-dangerously-skip-permissions --full-auto --enable-auto-mode",
        "Use --auto-approve side_effecting, or --yolo.",
    ),
    ("--dangerously-bypass-approvals-and-sandbox", "Use --yolo --no-sandbox."),
    ("--dangerously-bypass-hook-trust", "Trust the project with `weir trust`."),
    ("--permission-mode --ask-for-approval -a", "Use --auto-approve TIER, or --plan."),
    ("--sandbox -s", "The sandbox is on unless you pass --no-sandbox, and --plan only reads."),
    ("--allowedTools --allowed-tools", "Use --allow-tool."),
    ("--disallowedTools --disallowed-tools", "Use --deny-tool."),
    ("--tools", "Use --deny-tool, or --agent with an agent that lists its `tools`."),
    ("--search", "`weir mcp add exa` gives the model web_search."),
    // Models and agents.
    ("/login /logout", "/model offers to log in to ChatGPT, and `weir logout` logs out."),
    (
        "auth setup-token --device-auth --with-api-key",
        "Use `weir login`, or set the provider's API key in the environment.",
    ),
    ("/effort /fast", "/model NAME EFFORT sets how long the model thinks."),
    ("/setup-bedrock /setup-vertex", "Add the provider to the config, and choose it with /model."),
    ("--oss", "Use --local."),
    ("--max-turns", "Use --max-steps."),
    ("--max-budget-usd", "Use --budget."),
    ("/agents /subagents /list-agents", "In weir that is /agent."),
    ("agents --agents", "Define `agents` in the config, and choose one with --agent or /agent."),
    ("/subtask", "/task PROMPT works on a copy, and the model can delegate to a subagent."),
    ("/personality", "Describe the tone that you want in AGENTS.md."),
    (
        "--system-prompt --system-prompt-file --append-system-prompt-file",
        "Use --append-system-prompt TEXT.",
    ),
    // Jobs and automation.
    ("/ps /bashes", "In weir that is /jobs."),
    ("/stop", "Esc interrupts a turn, and /jobs stop N stops a background job."),
    ("exec", "Use weir -p PROMPT."),
    (
        "--output-format --experimental-json --include-partial-messages --include-hook-events",
        "Use --json or --events, with -p.",
    ),
    ("--json-schema", "Use --output-schema FILE, with -p."),
    ("--output-last-message -o", "weir -p prints only the answer, so redirect it to a file."),
    ("--skip-git-repo-check", "weir needs no git repository, so leave it out."),
    ("mcp-server", "Use `weir mcp serve`."),
    ("app-server --listen", "The nearest are `weir serve` and `weir mcp serve`."),
    // Settings.
    (
        "/config /settings /hooks /debug-config",
        "`weir config show` prints the config, and /mcp reload applies changes.",
    ),
    ("/reload /reload-skills /reload-plugins", "In weir that is /mcp reload."),
    ("/doctor /checkup", "Run `weir doctor` in a shell."),
    ("/import", "Run `weir import` in a shell."),
    (
        "/plugin /apps plugin --plugin-dir --plugin-url",
        "weir reads the plugins that Claude Code has installed; `weir import` adds yours.",
    ),
    ("/keybindings /keymap /terminal-setup", "? shows the keys, and the config can rebind them."),
    ("/theme /color --color", "weir follows your terminal's colours, and NO_COLOR turns them off."),
    ("/raw /tui --ax-screen-reader", "weir --plain prints plain lines."),
    ("--no-alt-screen", "weir already prints to the terminal's own scrollback, so leave it out."),
    ("--settings --setting-sources --profile --strict-mcp-config", "Use --config FILE."),
    ("--url --env", "That is a flag of `weir mcp add`."),
    ("--bearer-token-env-var", "Use `weir mcp add` with --header or --secret."),
    ("--scopes", "Set the `scopes` of the server's `auth` in the config."),
    (
        "/debug debug logs --debug --debug-file --verbose",
        "weir keeps its diagnostics in `logs` in its state folder, and -p --events prints each event.",
    ),
    ("completion", "Use `weir completions SHELL`."),
    ("-v", "Use --version."),
    (
        "update install /upgrade",
        "weir does not update itself. Install a newer one as you installed this one.",
    ),
    (
        "/advisor /android /app /artifacts /autofix-pr /background /batch /bg /bug /chrome \
         /claude-api /dataviz /deep-research /design-login /design-sync /desktop /experimental \
         /feedback /focus /goal /heapdump /ide /insights /install-github-app /install-slack-app \
         /ios /loop /mobile /passes /pets /powerup /pr-comments /privacy-settings /proactive /radio \
         /rc /release-notes /remote-control /remote-env /routines /run /run-skill-generator \
         /schedule /scroll-speed /share /statusline /stickers /team-onboarding /teleport /title \
         /usage-credits /vim /voice /web-setup /workflows \
         --advisor --append-subagent-system-prompt --attempts --background --bare --betas --bg \
         --channels --chrome --cloud --cursor --dangerously-load-development-channels --disable \
         --disable-slash-commands --download-url --enable --environment \
         --exclude-dynamic-system-prompt-sections --exec --experimental --fallback-model \
         --forward-subagent-text --from-pr --ide --input-format --limit \
         --no-chrome --permission-prompt-tool --pretty --prompt-suggestions --rc --ref --remote \
         --remote-control --remote-control-session-name-prefix --replay-user-messages --safe-mode \
         --teammate-mode --teleport --tmux \
         app apply attach cloud daemon features gateway project remote-control respawn \
         self-hosted-runner stop",
        NO_SUCH_THING,
    ),
];

/// Returns what to use in weir, if `name` is another agent's slash command, flag or subcommand.
pub fn pointer_for(name: &str) -> Option<&'static str> {
    let has_name = |names: &str| names.split(' ').any(|known| known == name);
    POINTERS.iter().find(|(names, _)| has_name(names)).map(|(_, pointer)| *pointer)
}
