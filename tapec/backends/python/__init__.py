"""The Python back end: the IR as source that a person would be glad to have written."""

from tapec.backends.python.listing import Listing, listing_of, source_of
from tapec.backends.python.loading import compile_function

__all__ = ["Listing", "compile_function", "listing_of", "source_of"]
