"""The `calibrant` command."""

import gc
import signal
import sys
from importlib import import_module

from .. import __version__
from .terminal import Parser, printable

_COMMANDS = {
    "advantages": "computes advantages for a file of rollouts",
    "label": "says which rollouts to label, as a sheet to fill in",
    "audit": "tells from those labels how far each judge can be trusted, and learns their mix",
}


def main() -> int:
    # Python's own handlers would wait for the extension, and print a traceback.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    gc.disable()  # rows hold no cycles, and it would walk them again and again
    listing = "\n".join(f"  {name:12}{meaning}" for name, meaning in _COMMANDS.items())
    parser = Parser(
        prog="calibrant", usage="%(prog)s COMMAND [--help] ...", epilog=f"commands:\n{listing}"
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND")
    command = parser.parse_args(sys.argv[1:2]).command
    try:
        import_module(f".{command}", __name__).run(sys.argv[2:])
    except (ValueError, OSError) as fault:
        print(f"calibrant {command}: {printable(str(fault))}", file=sys.stderr)
        return 1
    except MemoryError:
        print(
            f"calibrant {command}: out of memory; split the input between its groups",
            file=sys.stderr,
        )
        return 1
    return 0
