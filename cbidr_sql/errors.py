"""Errors that are the user's to mend. The command line prints them as one line."""


class CbidrError(Exception):
    """The message names the cause and, where there is one, the fix."""
