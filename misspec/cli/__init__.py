"""The command line. It only parses and calls, and imports nothing heavy until it has to."""

import sys
from collections.abc import Sequence

from misspec.cli.commands import INTERRUPTED, execute
from misspec.cli.parser import parser
from misspec.errors import InputError, MisspecError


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
