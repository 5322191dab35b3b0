"""A loopback web server that records what it is asked."""

import io
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


def png(colour="red", size=(30, 20)):
    out = io.BytesIO()
    Image.new("RGB", size, colour).save(out, "PNG")
    return out.getvalue()


class Web:
    """`pages` maps a path to a status, headers and a body: bytes, or an iterable of them with no stated length."""

    def __init__(self, tls=None):
        self.pages, self.requests = {}, []
        web = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                web.requests.append((self.path, dict(self.headers)))
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                page = web.pages.get(self.path.partition("?")[0], (404, {}, b""))
                status, headers, body = page(self) if callable(page) else page
                self.send_response(status)
                for name, value in (
                    {"Content-Length": len(body), **headers} if isinstance(body, bytes) else headers
                ).items():
                    self.send_header(name, value)
                self.end_headers()
                with suppress(ConnectionError):
                    for chunk in [] if self.command == "HEAD" else [body] if isinstance(body, bytes) else body:
                        self.wfile.write(chunk)

            do_GET = do_POST = do_HEAD = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def serve(self, path, body, status=200, **headers):
        self.pages[path] = status, {name.replace("_", "-"): value for name, value in headers.items()}, body
        return self.url + path

    def redirect(self, path, target):
        return self.serve(path, b"", 302, Location=target)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
