"""The entry point of `bench`, and the only function that turns errors into exit statuses."""

import signal
import sys

from bench.cli.app import app
from bench.errors import UsageError

EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM cleans up as Ctrl-C does
    try:
        app(prog_name="bench")
    except (UsageError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        sys.exit(EXIT_USAGE_ERROR if isinstance(error, UsageError) else EXIT_FAILURE)
