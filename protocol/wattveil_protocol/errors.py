"""The two kinds of error that are not bugs, and the one for a later release's file."""


class InputError(Exception):
    """A file, setting or argument is unusable. The message names the cause and the remedy."""


class PeerError(Exception):
    """Bytes from the other end are malformed or not authentic. They are counted and dropped."""


def check_format(source: object, found: object, known: int) -> None:
    """Refuses a file whose format version is not the one that this release reads."""
    if found != known:
        raise InputError(
            f"{source} has format {found}, and this release reads format {known}: upgrade Wattveil"
        )
