"""A fake network camera and a webhook receiver that listen on the loopback interface."""

import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from livefaces.media.images import encode_jpeg


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def create_certificate_authority(certificate_path):
    """Return a new, untrusted certificate authority, and save its certificate to `certificate_path`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(certificate_path)
    return authority


class LoopbackServer(ThreadingHTTPServer):
    """An HTTP server on a free loopback port, which serves from a background thread inside a `with` block."""

    def __init__(self, handler_class):
        super().__init__(("127.0.0.1", 0), handler_class)
        self.address = f"http://127.0.0.1:{self.server_port}/"
        self.is_open = True

    def enable_tls(self, authority, host="127.0.0.1"):
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(host).configure_cert(tls_context)
        self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.address = self.address.replace("http", "https")
        return self

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.is_open = False
        self.shutdown()
        self.server_close()


class SilentHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass


class MjpegCamera(LoopbackServer):
    """A server that streams `script(time)`, an image or JPEG bytes, as MJPEG at `frame_rate` fps.

    Set `mode` to "stall" to stop sending frames, or to "off" to close the stream and respond with status 503.
    """

    def __init__(self, script, frame_rate=15):
        super().__init__(_MjpegHandler)
        self.script = script
        self.frame_rate = frame_rate
        self.mode = "on"


class _MjpegHandler(SilentHandler):
    def do_GET(self):
        camera = self.server
        if camera.mode == "off":
            return self.send_error(503)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        start_time = time.monotonic()
        with suppress(OSError):
            while camera.is_open and camera.mode != "off":
                if camera.mode == "on":
                    image = camera.script(time.monotonic() - start_time)
                    jpeg = image if isinstance(image, bytes) else encode_jpeg(image, 90)
                    part_header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(part_header.encode() + jpeg + b"\r\n")
                time.sleep(1 / camera.frame_rate - (time.monotonic() - start_time) % (1 / camera.frame_rate))
        return None


class WebhookReceiver(LoopbackServer):
    """A server that records posted JSON in `events`, and responds with each of `statuses` in order and then with 200.

    Every response has `headers`, and is delayed while the event `may_respond` is clear.
    """

    def __init__(self, statuses=(), headers=()):
        super().__init__(_WebhookHandler)
        self.statuses = list(statuses)
        self.events = []
        self.request_headers = []
        self.response_headers = dict(headers)
        self.may_respond = threading.Event()
        self.may_respond.set()


class _WebhookHandler(SilentHandler):
    def do_POST(self):
        request_body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.events.append(json.loads(request_body))
        self.server.request_headers.append(self.headers)
        self.server.may_respond.wait(20)
        with suppress(OSError):
            self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
            for header in self.server.response_headers.items():
                self.send_header(*header)
            self.end_headers()
