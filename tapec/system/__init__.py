"""What every part needs of the Python process: a lock, the collector, threads and files."""
