"""A stand-in for a Schema Registry: the few calls of Confluent's API that its serializers and Purveyor make."""

import json
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from uuid import UUID

LOGIN = "planner", "secret"


class StandInRegistry(ThreadingHTTPServer):
    def __init__(self, authority):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.entries, self.away, self.refusals = [], False, 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def register(self, subject, entry):
        own = [known for known in self.entries if known["subject"] == subject]
        if same := [known for known in own if known["schema"] == entry["schema"]]:
            return same[0]
        number = len(self.entries) + 1
        self.entries.append(
            entry | {"subject": subject, "id": number, "guid": str(UUID(int=number)), "version": len(own) + 1}
        )
        return self.entries[-1]

    def find(self, path):
        if path[0] == "schemas":
            return next((entry for entry in self.entries if str(entry[path[1][:-1]]) == path[2]), None)
        return next((one for one in self.entries if [one["subject"], str(one["version"])] == path[1::2]), None)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.away:
            self.server.refusals += 1
            status, answer = 503, {}
        elif self.headers["Authorization"] != "Basic " + b64encode(":".join(LOGIN).encode()).decode():
            status, answer = 401, {"error_code": 401}
        elif path[0] not in ("schemas", "subjects"):
            status, answer = 404, {"error_code": 404}
        else:
            answer = self.server.register(path[1], json.loads(body)) if body else self.server.find(path)
            status, answer = (200, answer) if answer else (404, {"error_code": 40403})
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
