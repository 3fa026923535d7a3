#!/usr/bin/env bash
# Asks the service, and gives a reward of 1 if it answers and no shell has expanded the instruction.
cd /app || exit
if [[ -e /installed-agent/weir/pid ]] && kill -0 "$(</installed-agent/weir/pid)"; then
    echo "weir is still running"
fi
touch question
for _ in {1..30}; do
    [[ -s answer ]] || sleep 0.1
done
if [[ $(cat answer) == hello && ! -e expanded ]]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
