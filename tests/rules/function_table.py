"""Writes docs/functions.md from the registry. Run it as `python -m tests.rules.function_table`."""

UNSUPPORTED = {}
