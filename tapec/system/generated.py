"""Makes a function of source text that tapec has written, so that it has source like any other."""

from __future__ import annotations

import linecache
from typing import Any


def defined(name: str, source: str, file: str, scope: dict[str, Any]) -> Any:
    """Return the function `name`. Equal names of files must mean equal sources."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {**scope, "__name__": name}
    exec(compile(source, file, "exec"), scope)
    return scope[name]
