"""The `strew` command."""

import signal
import sys

from strew._native import command_line


def main() -> int:
    # Python would only note a Ctrl-C, and act on it once the command has finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return command_line(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
