"""Spellings that should cost the same, timed side by side."""
