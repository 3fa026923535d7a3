"""Runs commands in a plain shell and inside weir, from the same lived-in home, and compares what they did.

`scripts/interop compare` starts it. To add a command, add a `Case` to a file in `groups/`.
"""
