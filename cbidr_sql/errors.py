"""Errors that are the user's to mend. The command line prints them as one line."""


class CbidrError(Exception):
    """The message names the cause and, where there is one, the fix."""


class Unavailable(CbidrError):
    """Something outside the input is missing for now, such as weights or a disk. The work can wait."""


def one_line(error: Exception) -> str:
    """The error with PostgreSQL's hint, if it has one, and without the context lines."""
    diagnosis = getattr(error, "diag", None)
    text = str(error)
    if diagnosis is not None and diagnosis.message_primary:
        text = ". ".join(filter(None, [diagnosis.message_primary, diagnosis.message_hint]))
    return " ".join(text.split())
