"""Helpers that run the web application on the loopback interface, in the test process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlsplit

from livefaces import Config, People, Session, open_camera
from livefaces.app.web import server
from livefaces.visits.history_log import HistoryLog
from tests.support.loopback import MjpegCamera
from tests.support.scenes import render_scene

MAX_SESSION_SECONDS = 300
EMPTY_CAMERA_SCRIPTS = {"door": lambda time: render_scene()}
# The test browser resolves `INSECURE_HOST` to 127.0.0.1 but treats it as an insecure context, like a host on a LAN.
INSECURE_HOST = "camera.test"
PORTRAIT_VIEWPORT = {"width": 360, "height": 740}


@dataclass
class WebClient:
    """An HTTP client for the application at `link`, a URL that includes the access token."""

    link: str
    people: People | None = None
    cameras: dict[str, MjpegCamera] | None = None
    timeout: float = 60

    def send_request(self, method, path, body=None, headers=None, include_token=True):
        """Return the status code and the response body, decoded if it is JSON. A dict `body` is sent as JSON."""
        url_parts = urlsplit(self.link)
        auth_headers = {"Authorization": "Bearer " + url_parts.query.removeprefix("token=")} if include_token else {}
        with closing(HTTPConnection(url_parts.netloc, timeout=self.timeout)) as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, auth_headers | (headers or {}))
            response = connection.getresponse()
            response_body = response.read()
        is_json_response = "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(response_body) if is_json_response else response_body

    def get_json(self, path):
        status_code, response_body = self.send_request("GET", path)
        assert status_code == 200, response_body
        return response_body


@contextmanager
def run_web_app(camera_scripts, **settings):
    """Run the application with `settings` and yield a `WebClient`.

    `camera_scripts` maps each camera name to a function from time to the camera's image.
    """
    people = People(config=Config(**settings))
    stop_event = threading.Event()
    with ExitStack() as stack:
        cameras = {
            name: stack.enter_context(MjpegCamera(camera_script, frame_rate=8))
            for name, camera_script in camera_scripts.items()
        }
        camera_sources = {
            name: stack.enter_context(open_camera(camera.address, wait=False)) for name, camera in cameras.items()
        }
        stack.enter_context(people.retraining())
        session = Session(camera_sources, people, [HistoryLog(people.history)])
        listening_socket = stack.enter_context(server.create_listener("127.0.0.1", 0))
        stack.enter_context(server.run_server(server.create_app(session, people, "secret"), listening_socket))
        session_future = stack.enter_context(ThreadPoolExecutor(1)).submit(session.run, MAX_SESSION_SECONDS, stop_event)
        stack.callback(session_future.result, 30)  # fails the test if the session thread raised an exception
        stack.callback(stop_event.set)
        yield WebClient(f"http://127.0.0.1:{listening_socket.getsockname()[1]}/?token=secret", people, cameras)


def click_button(page, name):
    page.get_by_role("button", name=name).first.click()


def start_guided_enrolment(page, name):
    page.locator("#enrol-name").fill(name)
    click_button(page, "Use camera")


def count_samples(people):
    """Return the number of samples of each enrolled person, by name."""
    return {name: len(sample_paths) for name, sample_paths in people.gallery.list_samples().items()}


def add_visits(people, *visits):
    """Insert `visits`, which are (name, camera, start, duration in seconds) tuples, with the ids v0, v1, ..."""
    visit_rows = [
        (f"v{visit_index}", name, start.timestamp(), start.timestamp() + duration_seconds, camera, camera)
        for visit_index, (name, camera, start, duration_seconds) in enumerate(visits)
    ]
    with people.history.begin_transaction() as database:
        database.executemany("INSERT INTO visits VALUES (?, ?, ?, ?, ?, ?)", visit_rows)
