"""Starts the `catlass-py` command. It imports little, so that Ctrl-C is handled from the start."""

import os
import signal
import sys


def _leave(*_: object) -> None:
    # An exception would not do: an import can swallow it, or turn it into an ImportError.
    os.write(2, b"catlass-py: interrupted\n")
    os._exit(128 + signal.SIGINT)


def start() -> int:
    """Load the command line and run it."""
    usual = signal.getsignal(signal.SIGINT)
    if usual is not signal.SIG_IGN:  # A shell's background job ignores Ctrl-C.
        signal.signal(signal.SIGINT, _leave)
    from catlass_py.cli import main

    signal.signal(signal.SIGINT, usual)
    return main()


if __name__ == "__main__":
    sys.exit(start())
