"""What every part needs of the Python process: a lock, the collector, threads and files."""

import time

#: When tapec was first imported, in nanoseconds since the epoch.
IMPORTED_AT = time.time_ns()
