"""Gradients through installed packages, which are used as their own manuals show."""
