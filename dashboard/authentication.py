"""ASGI middleware that serves only the browser that opened the printed URL."""

import secrets
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

TOKEN_PARAMETER = "token"
# A web page cannot reach the results by DNS rebinding to the loopback address.
ALLOWED_HOSTS = ("127.0.0.1", "localhost")
FORBIDDEN_MESSAGE = "This dashboard needs its token. Open the URL that `bench dashboard` printed."


@dataclass(frozen=True)
class TokenMiddleware:
    """Exchanges the token in a URL for a cookie, which every HTTP and WebSocket request must then carry."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.app if scope["type"] == "lifespan" else self._select_handler(HTTPConnection(scope))
        await handler(scope, receive, send)

    def _select_handler(self, connection: HTTPConnection) -> ASGIApp:
        is_http = connection.scope["type"] == "http"
        url_token = connection.query_params.get(TOKEN_PARAMETER)
        if _is_same_origin(connection):
            has_cookie = self._is_valid_token(connection.cookies.get(_get_cookie_name(connection)))
            if is_http and url_token is not None and (has_cookie or self._is_valid_token(url_token)):
                return self._create_login_redirect(connection)
            if has_cookie:
                return self.app
        return PlainTextResponse(FORBIDDEN_MESSAGE, 403) if is_http else WebSocketClose()

    def _is_valid_token(self, candidate: str | None) -> bool:
        return candidate is not None and secrets.compare_digest(candidate.encode(), self.token.encode())

    def _create_login_redirect(self, connection: HTTPConnection) -> Response:
        """Redirect to the URL without the token, so that a link copied from the address bar lacks it."""
        response = RedirectResponse(connection.url.remove_query_params(TOKEN_PARAMETER))
        response.set_cookie(_get_cookie_name(connection), self.token, httponly=True, samesite="lax")
        return response


def _is_same_origin(connection: HTTPConnection) -> bool:
    """Streamlit 1.69's CORS check and a cookie's SameSite both ignore the port, so they allow local pages."""
    host = connection.headers.get("host", "")
    origin = f"http://{host}"
    return host.partition(":")[0] in ALLOWED_HOSTS and connection.headers.get("origin", origin) == origin


def _get_cookie_name(connection: HTTPConnection) -> str:
    """A browser has one set of cookies for all ports of a host, and two dashboards may be open."""
    return f"stepbench-token-{connection.url.port}"
