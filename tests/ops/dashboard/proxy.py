"""A reverse proxy that ends TLS and serves the dashboard under a path, as an operator's would."""

import ssl
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import trustme

_PATH = "/stock/purveyor"


@contextmanager
def behind_tls(link):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                with closing(HTTPConnection(urlsplit(link).netloc)) as upstream:
                    upstream.request(self.command, self.path.split(_PATH)[1], body, self.headers)
                    reply = upstream.getresponse()
                    content = reply.read()
            except OSError:
                self.send_error(502)
                return
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("localhost").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        Thread(target=server.serve_forever).start()
        try:
            yield f"https://localhost:{server.server_port}{_PATH}/"
        finally:
            server.shutdown()
