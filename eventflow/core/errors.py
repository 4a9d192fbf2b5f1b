"""The problems that a user can fix. Anything else that is raised is a bug."""


class EventflowError(Exception):
    """A wrong call or bad input. The message names the thing, the cause and the remedy."""

    exit_code = 2


class DamageError(EventflowError):
    """Stored bytes are missing, or are not what their hash promises."""

    exit_code = 1


class IllegalMoveError(DamageError):
    """An event that the state before it does not allow."""
