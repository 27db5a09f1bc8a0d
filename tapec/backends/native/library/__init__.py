"""Numerical routines for generated code, written as LLVM IR."""

from tapec.backends.native.library.elementary import ELEMENTARY
from tapec.backends.native.library.linker import link

__all__ = ["ELEMENTARY", "link"]
