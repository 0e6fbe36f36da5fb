"""A registered PACS. No message of this package holds a credential, a URL or anything that the PACS sent."""

from dataclasses import dataclass, field

from cbidr_sql.errors import Unavailable


@dataclass(frozen=True)
class Archive:
    name: str
    url: str
    api: str  # dicomweb or orthanc
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    def unavailable(self, what: str) -> "PacsUnavailable":
        return PacsUnavailable(f'PACS "{self.name}" {what}')


class PacsUnavailable(Unavailable):
    """It is down, or its answer cannot be trusted."""


class Refused(PacsUnavailable):
    """It answered with an error that may be about this one request."""
