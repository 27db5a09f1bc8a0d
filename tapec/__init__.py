"""The public API and the compiler."""
