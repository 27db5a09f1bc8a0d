"""Loads and runs machine code. Importing this part loads nothing that makes any."""
