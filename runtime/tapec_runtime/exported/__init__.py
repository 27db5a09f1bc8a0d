"""All that an exported module may call, as one module for each version of that surface.

A version is never removed, and what its names do never changes. If a kernel has to change, its old
form moves into the versions that list it, and new exports get a new version.
"""
