"""The `weft` command."""

import os
import signal
import sys

from weft import get_prefix


def main() -> None:
    # Python ignores these, and the command and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = os.path.join(get_prefix(), "bin", "weft")
    arguments = sys.argv[1:]
    if arguments[:1] == ["doctor"] and not any(each.startswith("--python") for each in arguments):
        arguments += ["--python", sys.executable]
    os.execv(command, [command, *arguments])


if __name__ == "__main__":
    main()
