"""`python -m tapec`, which is the `tapec` command."""

import sys

from tapec.cli import main

if __name__ == "__main__":
    sys.exit(main())
