"""What weir withholds on purpose, and the ways to let a command have it."""

from ..case import Case, Group

FILES = {".env": "DATABASE_PASSWORD=made-up-password\n", ".gitignore": ".env\n", "readme.txt": "one\n"}

NOTES = "cat ~/Documents/notes.txt"

CASES = [
    Case("read", NOTES, withheld="Documents"),
    Case("read-ignoring-failure", f"{NOTES} 2>/dev/null || echo no notes", withheld="Documents"),
    # These two do the same on both sides. Only the first is a question.
    Case("probe", f"{NOTES} >/dev/null 2>&1; true", withheld="Documents"),
    Case("probe-ssh-key", "cat ~/.ssh/id_ed25519 >/dev/null 2>&1; true"),
    Case("read-needed", NOTES, needs=["read ~/Documents"], withheld="Documents"),
    Case("read-allowed", NOTES, rule="read ../../../Documents"),
    Case("exists", "test -f ~/Documents/notes.txt && echo $HOME"),
    Case("missing", "cat ~/Documents/missing.txt", code=1),
    Case("write", "cp readme.txt ~/Documents", withheld="Documents", changes_nothing=True),
    Case("ssh-key", "wc -c ~/.ssh/id_ed25519", withheld=".ssh"),
    Case("cloud-login", "wc -c ~/.aws/credentials", withheld=".aws"),
    Case("secret-file", "wc -c .env", withheld=".env"),
    Case("secret-variable", 'test -n "$DEPLOY_TOKEN"', withheld="DEPLOY_TOKEN"),
    Case("temporary-file", 'file=$(mktemp) && cp readme.txt "$file" && mv "$file" copy.txt'),
]

GROUP = Group("private", FILES, "git init; git add -A; git commit -m Start", CASES)
