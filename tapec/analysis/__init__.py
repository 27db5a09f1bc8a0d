"""Analyses: each reads the IR and changes nothing."""
