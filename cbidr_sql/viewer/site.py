"""Where the viewer listens, what it answers to, and which of those set-ups are safe."""

from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from cbidr_sql.errors import CbidrError

DEFAULT_PORTS = {"http": 80, "https": 443}
WILDCARDS = ("", "0.0.0.0", "::")


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"


def origin_of(scheme: str, host: str, port: int | None) -> str:
    """As a browser writes it."""
    name = f"[{host}]" if ":" in host else host.lower()
    return f"{scheme}://{name}" + ("" if port in (None, DEFAULT_PORTS[scheme]) else f":{port}")


@dataclass(frozen=True)
class Site:
    """`origin` is the address that people open. With `login` they sign in as database roles, else with a token."""

    origin: str
    login: bool

    @property
    def scheme(self) -> str:
        return self.origin.partition(":")[0]

    def answers_to(self, host: str) -> bool:
        """With a token any port will do, since an SSH tunnel may change it."""
        try:
            asked = urlsplit(f"//{host}")
            origin = origin_of(self.scheme, asked.hostname or "", asked.port)
        except ValueError:
            return False
        return origin == self.origin if self.login else is_loopback(asked.hostname)


def site_for(host: str, port: int, url: str | None, *, tls: bool) -> Site:
    """`url` is the public address, where that is not `host` and `port`."""
    if url is None and host in WILDCARDS:
        raise CbidrError(f"--host {host} does not say which address people open; add --url https://NAME")
    scheme, name, public_port = _parts(url) if url else ("https" if tls else "http", host, port)
    if scheme == "http" and not (is_loopback(name) and is_loopback(host)):
        raise CbidrError(
            "passwords and images would cross the network unencrypted; give --certificate and --key, "
            "or put an HTTPS proxy in front and give its address as --url"
        )
    return Site(origin_of(scheme, name, public_port), login=url is not None or not is_loopback(host))


def _parts(url: str) -> tuple[str, str, int | None]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in DEFAULT_PORTS and parts.hostname and parts.path in ("", "/"):
            return parts.scheme, parts.hostname, parts.port
    raise CbidrError(f"--url {url} is not an address such as https://cbidr.example.org, with no path")
