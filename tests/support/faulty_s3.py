"""Just enough of S3, on loopback, to fail in ways that a real server cannot be told to."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class FaultyS3(ThreadingHTTPServer):
    """`fault(method, path)` may give a status and an error code. Only `key` is let in."""

    def __init__(self, credentials):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.requests, self.fault, self.key = {}, [], lambda method, path: None, "first"
        self.hangs, self.closed, self._credentials = False, threading.Event(), credentials
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_SHARED_CREDENTIALS_FILE": str(credentials),
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.hand_out_key()

    def hand_out_key(self):
        self._credentials.write_text(f"[default]\naws_access_key_id={self.key}\naws_secret_access_key=secret\n")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _serve(self):
        server, url = self.server, urlsplit(self.path)
        key, body = (
            unquote(url.path).removeprefix("/bucket/"),
            self.rfile.read(int(self.headers["Content-Length"] or 0)),
        )
        server.requests.append((self.command, key))
        if server.hangs:
            server.closed.wait()
        is_known = f"Credential={server.key}/" in self.headers["Authorization"]
        if fault := server.fault(self.command, self.path) if is_known else (403, "InvalidAccessKeyId"):
            self._reply(fault[0], f"<Error><Code>{fault[1]}</Code></Error>".encode())
        elif url.query:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            names = [name for name in server.objects if name.startswith(prefix)]
            items = (f"<Contents><Key>{name}</Key><Size>1</Size><ETag>e</ETag></Contents>" for name in names)
            self._reply(200, f"<Result>{''.join(items)}</Result>".encode())
        elif self.command == "PUT":
            server.objects[key] = body
            self._reply(200)
        elif key not in server.objects:
            self._reply(404)
        else:
            self._reply(200, b"" if self.command == "DELETE" and server.objects.pop(key) else server.objects[key])

    do_GET = do_HEAD = do_PUT = do_DELETE = _serve

    def _reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"e"')
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass
