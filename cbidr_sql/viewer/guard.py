"""What every request must pass, and what every response carries."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cbidr_sql.viewer.site import Site

UPLOAD_PATH = "/api/uploads"
MAX_JSON_BYTES = 1_000_000
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",  # no image or value may reach a disk
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, site: Site, max_upload: int) -> None:
        self.app = app
        self.site = site
        self.max_upload = max_upload

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        app = JSONResponse({"message": refusal[1]}, refusal[0]) if refusal else self.app
        await app(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "")
        if not self.site.answers_to(host):
            return 421, "the viewer does not answer to this host name; open the address that it printed"
        own = self.site.origin if self.site.login else f"{self.site.scheme}://{host}"
        if headers.get("origin", own) != own:
            return 403, "requests from other sites are refused"
        # The HTTP server holds a body to its stated length, so that length is all there is to check.
        if "transfer-encoding" in headers:
            return 411, "the request needs a Content-Length"
        limit = self.max_upload if path == UPLOAD_PATH else MAX_JSON_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return 413, f"the request is larger than the limit of {limit / 1e6:g} MB"
        return None
