#!/usr/bin/env bash
# Runs the comparison suite on the binary $WEIR: installs programs into a scratch home, then starts the suite as an
# ordinary user on a network that has only loopback. Arguments go to the suite; try --help.
set -euo pipefail
support=$(realpath "$(dirname "$0")/..")

if [[ " $* " == *" --help "* || " $* " == *" --list "* ]]; then
    PYTHONPATH=$support exec python3 -B -m comparison "$@"
fi
# This reports a mistyped name before anything is installed.
PYTHONPATH=$support python3 -B -m comparison --list "$@" >/dev/null

for program in cc chromium git ip javac micromamba mvn openssl rsync rustup setpriv unshare; do
    command -v "$program" >/dev/null || { echo "The comparison suite needs $program on PATH." >&2; exit 2; }
done

# Not in /tmp, which weir replaces with a private one.
scratch=$(realpath "$(mktemp --directory /var/tmp/weir-comparison.XXXXXX)")
trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT

"$support/comparison/install.sh" "$scratch/home"
# The ordinary user may be unable to read the checkout.
cp -r "$support" "$scratch/support"
cp "$WEIR" "$scratch/weir"
cp "$(dirname "$WEIR")/examples/test-server" "$scratch"
echo "Installed the programs in $SECONDS s."

if [[ $EUID == 0 ]]; then
    user=54321
    chown -R --no-dereference "$user:$user" "$scratch"
    isolate=(unshare --net)
    drop_privileges=(setpriv --reuid "$user" --regid "$user" --clear-groups)
else
    # The capabilities are kept only for as long as it takes to bring loopback up.
    isolate=(unshare --net --map-current-user --keep-caps)
    drop_privileges=(setpriv --ambient-caps -all --inh-caps -all)
fi

cd "$scratch/support"
"${isolate[@]}" -- sh -c 'ip link set lo up && exec "$@"' sh "${drop_privileges[@]}" \
    env --ignore-environment PATH=/usr/local/bin:/usr/bin:/bin SCRATCH="$scratch" \
    "$scratch/home/miniforge3/bin/python" -B -m comparison "$@"
