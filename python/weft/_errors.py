class Error(RuntimeError):
    """The base of every exception that Weft raises."""

    __module__ = "weft"


class InvalidUsage(Error, ValueError):
    """A bad argument or setting, or ranks whose calls disagree."""

    __module__ = "weft"


class RemoteError(Error):
    """A peer has died, frozen, failed or left. The text names it."""

    __module__ = "weft"


class Timeout(Error, TimeoutError):
    """A wait ran out of time. The text names the rank that it was for."""

    __module__ = "weft"


class Aborted(Error):
    """Some rank called `abort`, or was interrupted."""

    __module__ = "weft"
