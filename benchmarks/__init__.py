"""tapec's speed and memory, beside its peers'. `python -m benchmarks` measures everything."""
