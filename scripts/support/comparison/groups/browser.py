"""Headless Chromium."""

from ..case import Case, Group

FILES = {"index.html": "<body><script>document.body.append(6 * 7)</script></body>\n"}

# Its log is full of times, process ids and complaints about a missing desktop.
CHROMIUM = "2>/dev/null chromium --headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"

SERVE = 'python -m http.server --bind 127.0.0.1 8123 >/dev/null 2>&1 & trap "kill $!" EXIT'
WAIT = "for n in $(seq 200); do (: </dev/tcp/127.0.0.1/8123) 2>/dev/null && break; sleep 0.02; done"

CASES = [
    # Playwright passes --no-sandbox too.
    Case("screenshot", f"{CHROMIUM} --no-sandbox --screenshot=page.png --window-size=200,200 index.html"),
    Case("own-server", f"{SERVE}; {WAIT}; {CHROMIUM} --no-sandbox --dump-dom http://localhost:8123/"),
    # Chromium's own sandbox needs a user namespace, which a confined command may not make.
    Case("own-sandbox", f"{CHROMIUM} --dump-dom index.html", withheld="namespace", needs_namespaces=True),
]

GROUP = Group("browser", FILES, "", CASES)
