"""/metrics, /healthz and /readyz. A thread serves them, so they answer even when the event loop is stuck."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.web import WebSettings
from purveyor.streams.monitoring.health import Health

PATHS = ("/metrics", "/healthz", "/readyz")
FOREIGN = "This host name is not in the setting web.names."


def listen(settings: Settings) -> socket.socket:
    """A socket on the web port, or on a free one if nobody chose that port and it is taken."""
    host, port = settings.web.host, settings.web_port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if "web_port" in settings.model_fields_set:
            return socket.create_server((host, port), family=family)
        with suppress(OSError):
            return socket.create_server((host, port), family=family)
        return socket.create_server((host, 0), family=family)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}. Check web_port.") from None


def reachable(host: str) -> str:
    """Where this machine finds a server that listens on `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def link(listener: socket.socket) -> str:
    return link_to(*listener.getsockname()[:2])


def link_to(host: str, port: int) -> str:
    host = reachable(host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def is_our_host(header: str, web: WebSettings) -> bool:
    """Another site can point a name of its own at this machine, and so read it from a browser. An address is safe."""
    try:
        name = urlsplit(f"//{header}").hostname or ""
        if name in ("localhost", web.host.lower(), *map(str.lower, web.names)):
            return True
        return ip_address(name).is_loopback or not web.on_loopback
    except ValueError:
        return False


def respond(path: str, host: str, web: WebSettings, health: Health) -> tuple[int, str, bytes]:
    """The status, type and body. Off loopback, scrapers and probes come by any name; nothing here is users' data."""
    if web.on_loopback and not is_our_host(host, web):
        return HTTPStatus.FORBIDDEN, "text/plain", FOREIGN.encode()
    if path == "/metrics":
        return HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest()
    if path not in PATHS:
        return HTTPStatus.NOT_FOUND, "text/plain", f"Try {', '.join(PATHS)}, or run `purveyor dashboard`.".encode()
    passed = health.live if path == "/healthz" else health.ready
    body = json.dumps({"live": health.live, "ready": health.ready, "problems": health.problems})
    return HTTPStatus.OK if passed else HTTPStatus.SERVICE_UNAVAILABLE, "application/json", body.encode()


@contextmanager
def endpoints(settings: Settings, health: Callable[[], Health]) -> Iterator[str]:
    """Serve until the block ends. Gives the link."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status, kind, body = respond(path, self.headers.get("Host", "localhost"), settings.web, health())
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_GET

        def log_message(self, *_: object, **__: object) -> None:
            pass

    with listen(settings) as listener, ThreadingTCPServer(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.daemon_threads = listener, True
        Thread(target=server.serve_forever, args=(0.1,), name="endpoints", daemon=True).start()
        try:
            yield link(listener)
        finally:
            server.shutdown()
