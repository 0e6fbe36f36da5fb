"""What an error says of its cause: whether to wait, and what may be told of it."""

from cbidr_sql.errors import CbidrError, Unavailable, one_line

# Connection, read-only server, rollback, resources, state, operator, system; missing rights; a table being changed.
PASSING_STATES = ("08", "25006", "40", "53", "55", "57", "58", "42501", "42P01")


def passes(error: BaseException) -> bool:
    """Whether its cause lies outside the input, so that the same work may succeed later."""
    import psycopg  # a decoding process can mostly do without

    if isinstance(error, psycopg.Error):
        # No state comes from a server that was not reached.
        return (
            error.sqlstate.startswith(PASSING_STATES) if error.sqlstate else isinstance(error, psycopg.OperationalError)
        )
    return isinstance(error, Unavailable | OSError | MemoryError)


def impersonal(error: BaseException) -> str:
    """The error for a log, or for people who may not see the row: any other message could quote a value or a path."""
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, Exception) and (isinstance(error, CbidrError) or passes(error)):
        return one_line(error)
    state = getattr(error, "sqlstate", None)
    return type(error).__name__ + (f" (SQLSTATE {state})" if state else "")
