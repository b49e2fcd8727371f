"""Who may use the dashboard: the Host check, the token and the refusal of cross-site writes."""

import asyncio
import hmac
from secrets import token_hex
from time import time
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings.web import WebSettings
from purveyor.streams.monitoring.http import FOREIGN, PATHS, is_our_host
from purveyor.streams.store import Store

_COOKIE = "purveyor_session"
_SESSION = 30 * 24 * 3600  # seconds
_ENDED = "ended-sessions"  # a folder of empty files, named for the sessions
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "Purveyor",
}


def refusal(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


class Access:
    def __init__(self, settings: WebSettings, store: Store) -> None:
        if not settings.token and not settings.on_loopback:
            raise UserError(
                f"The dashboard needs a token to listen on {settings.host}. "
                "Set PURVEYOR_WEB__TOKEN, to the output of `openssl rand -hex 24` for example."
            )
        self._settings, self._store = settings, store
        self._ended: set[str] = set()
        self._token = settings.token.get_secret_value() if settings.token else None

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in PATHS:  # they have their own rule
            return await handler(request)
        if not is_our_host(request.host, self._settings):
            return refusal(403, FOREIGN)
        if request.method not in ("GET", "HEAD"):
            if _is_cross_site(request):
                return refusal(403, "Another site may not make changes here.")
            if request.content_type != "application/json":  # a browser sends this across sites only with our consent
                return refusal(415, "Send application/json.")
        if request.path.startswith("/api/") and not self.admits(request):
            return refusal(401, "Sign in, or send the token as `Authorization: Bearer TOKEN`.")
        return await handler(request)

    def admits(self, request: web.Request) -> bool:
        bearer = request.headers.get("Authorization", "")
        return self._token is None or _same(bearer, f"Bearer {self._token}") or self.has_session(request)

    def has_session(self, request: web.Request) -> bool:
        session = request.cookies.get(_COOKIE, "")
        name = session.partition(".")[0]
        is_ours = self._token is not None and _same(session, self._session(name))
        return is_ours and not _has_expired(name) and name not in self._ended

    def sign_in(self, request: web.Request, token: str) -> web.Response:
        if self._token is not None and not _same(token.strip(), self._token):
            return refusal(401, "That is not the token.")
        response = web.json_response({})
        secure = request.headers.get("Origin", "").startswith("https:")  # behind a proxy, only the browser knows
        session = self._session(f"{int(time()) + _SESSION}-{token_hex(8)}")
        response.set_cookie(_COOKIE, session, max_age=_SESSION, httponly=True, samesite="Lax", secure=secure)
        return response

    async def sign_out(self, request: web.Request) -> web.Response:
        """The session ends on the server too, so a copy of its cookie is of no use."""
        if self.has_session(request):
            self._ended.add(name := request.cookies[_COOKIE].partition(".")[0])
            await asyncio.to_thread(self._store.write, f"{_ENDED}/{name}", b"")
        response = web.json_response({})
        response.del_cookie(_COOKIE)
        return response

    def read_ended(self) -> None:
        """Blocks, and raises OSError."""
        for name in self._store.names(_ENDED):
            if _has_expired(name):
                self._store.remove(f"{_ENDED}/{name}")
            else:
                self._ended.add(name)

    def _session(self, name: str) -> str:
        """It does not reveal the token, and ends when the token is changed."""
        return f"{name}.{hmac.digest(_bytes(self._token or ''), _bytes(name), 'sha256').hex()}"


def _has_expired(name: str) -> bool:
    """A session's name begins with its end."""
    return int(name.partition("-")[0]) <= time()


def _is_cross_site(request: web.Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = request.headers.get("Origin")
    try:
        return origin is not None and urlsplit(origin).netloc.lower() != request.host.lower()
    except ValueError:
        return True


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(expected))


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
