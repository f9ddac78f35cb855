"""A module per command: `PURPOSE`, `add_flags` and `main`, which gives the exit status.

`woc --help` imports them all, so each imports what is heavy inside `main`.
"""
