"""The command line. It only parses and calls, and imports nothing heavy until it has to."""

import gc
import sys
from collections.abc import Sequence

from misspec.cli.commands import INTERRUPTED, execute
from misspec.cli.parser import parser
from misspec.errors import InputError, MisspecError

_OBJECTS_BETWEEN_COLLECTIONS = 300_000
_LARGE_BLOCK = 30 * 2**20


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a console that lacks ∪ should not cost the results
    try:
        return execute(options.pop("command"), options)
    except (MisspecError, OSError) as error:
        print(f"misspec: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED


def run() -> int:
    """`main`, in a process of its own."""
    # Imports and graphs make millions of lasting objects, which the collector would walk again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Once glibc has freed one large block, it keeps smaller ones for reuse, and arrays stop faulting in anew.
    bytes(_LARGE_BLOCK)
    status = main()
    gc.freeze()  # and once more on the way out
    return status
