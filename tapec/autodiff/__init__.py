"""Transforms: each takes IR to IR."""
