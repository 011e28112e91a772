"""`python -m calibrant` is the `calibrant` command."""

import sys

from ._command import main

sys.exit(main())
