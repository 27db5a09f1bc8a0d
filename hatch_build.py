"""Gives the build its list of dependencies, which asks for llvmlite only where it has a wheel.

Elsewhere pip would try to build it against LLVM, and fail. tapec runs in NumPy without it.
"""

from __future__ import annotations

import platform
import sys
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

_LINUX = (
    "sys_platform == 'linux' and (platform_machine == 'x86_64' or platform_machine == 'aarch64')"
)
#: Each release that may be used, where, and the first Python for which it has no wheel.
_WHEELS = [
    (">=0.45", "sys_platform == 'darwin' and platform_machine == 'arm64'", "3.16"),
    ("==0.45.*", "sys_platform == 'darwin' and platform_machine == 'x86_64'", "3.14"),
    (">=0.45", "sys_platform == 'win32' and platform_machine == 'AMD64'", "3.16"),
    (">=0.50", "platform_machine == 'ARM64' and python_version >= '3.12'", "3.15"),
]


def dependencies(glibc: tuple[int, ...], is_64_bit: bool) -> list[str]:
    """Markers cannot tell these two facts, so they are those of the machine that builds.

    `glibc` is empty for another C library.
    """
    wheels = list(_WHEELS)
    if glibc >= (2, 28):
        wheels.append((">=0.45", _LINUX, "3.16"))
    elif glibc >= (2, 17):
        wheels.append((">=0.45,<0.50", f"{_LINUX} and platform_machine == 'x86_64'", "3.15"))
    return ["numpy>=2.0", "gast>=0.6"] + [
        f"llvmlite{release}; {place} and python_version < '{beyond}' "
        "and implementation_name == 'cpython'"
        for release, place, beyond in wheels
        if is_64_bit
    ]


def _glibc() -> tuple[int, ...]:
    if sys.platform != "linux":
        return (2, 28)  # A wheel that is built here assumes a recent Linux.
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else ()


class Hook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = dependencies(_glibc(), sys.maxsize > 2**32)
