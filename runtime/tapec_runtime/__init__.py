"""All that a derivative needs when it runs: rules, kernels and the tape. Never imports tapec."""

__version__ = "0.1.0"
