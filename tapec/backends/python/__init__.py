"""The Python back end: the IR as source that a person would be glad to have written."""

from tapec.backends.python.listing import Listing, compile_function, listing_of, source_of

__all__ = ["Listing", "compile_function", "listing_of", "source_of"]
