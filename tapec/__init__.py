"""The public API and the compiler."""

from tapec.backends.threads import set_num_threads

__all__ = ["set_num_threads"]
