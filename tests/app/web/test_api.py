"""Tests of `livefaces serve` and its JSON API."""

import gc
import json
import mimetypes
import signal
import socket
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from flask import Flask, Request

from livefaces import People
from livefaces.app.web import live_api, protocol, server
from livefaces.gallery.storage import Gallery
from livefaces.media.images import encode_jpeg
from tests.support.program import read_line, start_livefaces, wait_for_exit, wait_until
from tests.support.scenes import (
    ADA,
    BEN,
    CY,
    STRANGER,
    render_ada_and_stranger,
    render_portrait,
    render_scene,
    render_single_face,
    render_swaying_face,
    save_clip,
)
from tests.support.web_app import WebClient, add_visits, run_web_app


@pytest.fixture
def client(gallery):
    with run_web_app({"door": lambda time: render_scene()}) as client:
        yield client


@pytest.mark.slow
def test_token_persists_across_restarts_until_renewed(gallery, clip_path):
    @contextmanager
    def start_server(*options):
        with start_livefaces("serve", clip_path, "--port", "0", "--results", "-", *options) as process:
            page_url = wait_until(lambda: (line := read_line(process.stderr)).startswith("http") and line.strip())
            client = WebClient(page_url)
            assert "faces" in json.loads(read_line(process.stdout))
            yield client, client.link.partition("?")[2]
            process.send_signal(signal.SIGINT)
            wait_for_exit(process)

    with start_server() as (client, token_query):
        assert client.link.startswith("http://127.0.0.1:")
    with start_server() as (client, _):
        assert client.send_request("GET", f"/api/status?{token_query}", include_token=False)[0] == 200
    with start_server("--new-token") as (client, _):
        assert client.send_request("GET", f"/api/status?{token_query}", include_token=False)[0] == 401


def test_request_without_token_or_from_other_origin_is_rejected(client, gallery):
    sample_id = client.get_json("/api/people")[0]["samples"][0]["id"]
    for url_path in (
        "/",
        "/static/style.css",
        "/api/status",
        "/api/frame",
        "/api/history",
        f"/api/people/Ada/{sample_id}",
    ):
        wait_until(lambda url_path=url_path: client.send_request("GET", url_path)[0] == 200)
        for token_query in "", "?token=", "?token=%C3%A9":
            assert client.send_request("GET", url_path + token_query, include_token=False)[0] == 401
    assert client.send_request("GET", "/scripts/wrong/main.js", include_token=False)[0] == 401
    assert client.send_request("POST", "/api/identify", bytes(2**23), include_token=False)[0] == 401
    assert client.send_request("DELETE", "/api/people/Ada?confirm=1", include_token=False)[0] == 401
    cross_origin_headers = {"Origin": "http://other.example"}
    assert client.send_request("DELETE", "/api/people/Ada?confirm=1", headers=cross_origin_headers)[0] == 403
    assert (gallery / "Ada").is_dir()


@pytest.mark.slow
def test_api_identifies_enrols_and_rejects_invalid_requests(gallery):
    mimetypes.add_type("text/plain", ".js")  # simulates the wrong MIME type in some Windows registries
    with run_web_app({"door": render_ada_and_stranger}) as client:
        send_request = client.send_request
        assert mimetypes.guess_type("main.js")[0] == "text/javascript"
        assert (
            send_request("POST", "/api/identify", encode_jpeg(render_single_face(BEN)))[1]["faces"][0]["name"] == "Ben"
        )
        assert send_request("POST", "/api/identify", b"junk") == (400, {"error": "not a picture, or damaged"})
        status_code, response_body = send_request(
            "POST", "/api/identify", headers={"Content-Length": str(protocol.MAX_UPLOAD_BYTES + 1)}
        )
        assert status_code == 413 and "limit" in response_body["error"]
        assert send_request("POST", "/api/people/Cy", encode_jpeg(render_single_face(ADA)))[0] == 409
        assert send_request("POST", "/api/people/Cy", encode_jpeg(render_scene()))[0] == 400
        _, response_body = send_request("POST", "/api/people/Cy", encode_jpeg(render_single_face(CY)))
        assert response_body["message"] == "Saved 1 sample of Cy"
        question_id = send_request("POST", "/api/people/Dee", encode_jpeg(render_single_face(CY)))[1]["question"]["id"]
        assert send_request("DELETE", f"/api/questions/{question_id}")[0] == 200
        assert send_request("POST", f"/api/questions/{question_id}", {"keep": "all"})[0] == 400
        assert send_request("PATCH", "/api/people/Cy", {"name": "../Cy"})[0] == 400
        assert send_request("PATCH", "/api/people/Cy", {"name": 7})[0] == 400
        assert send_request("DELETE", "/api/people/..?confirm=1")[0] == 404
        assert send_request("GET", "/api/people/Ada/0.png")[0] == 404
        assert send_request("GET", "/api/frame?camera=attic")[0] == 404
        wait_until(lambda: client.get_json("/api/status")["visitors"])
        assert {"state", "source", "fps", "faces", "enrolment", "gallery_version"} < set(client.get_json("/api/status"))
    saved_photo_paths = [path for path in Path().rglob("*") if path.suffix in (".png", ".jpg")]
    assert len(saved_photo_paths) == 11  # five photos each of Ada and Ben, one of Cy, and none of the stranger


@pytest.mark.slow
def test_name_with_special_characters_works_in_url_path(client):
    previous_name = "Ben"
    for name in "AC/DC", "AC%2FDC", "Sam Jr.", 'Ben "Benny" Lee', "a\\b?#", "שרה":
        assert (
            client.send_request("PATCH", f"/api/people/{quote(previous_name, '')}", {"name": name})[1]["name"] == name
        )
        (person,) = [person for person in client.get_json("/api/people") if person["name"] == name]
        assert client.get_json(f"/api/people/{quote(name, '')}/{person['samples'][0]['id']}").startswith(b"\xff\xd8")
        previous_name = name
    assert client.send_request("DELETE", f"/api/people/{quote(previous_name)}?confirm=1")[0] == 200
    _, response_body = client.send_request("POST", "/api/people/AC%2FDC", encode_jpeg(render_single_face(BEN)))
    assert response_body["name"] == "AC/DC"


def test_thumbnail_request_uses_cached_sample_paths(client, monkeypatch):
    samples = client.get_json("/api/people")[0]["samples"]
    monkeypatch.setattr(Gallery, "list_person_samples", None)
    assert len({client.get_json(f"/api/people/Ada/{sample['id']}") for sample in samples}) == 5


@pytest.mark.slow
def test_upload_is_not_read_while_memory_limit_is_reached(client, monkeypatch):
    body_read_event = threading.Event()
    original_get_data = Request.get_data

    def record_get_data(*args, **kwargs):
        body_read_event.set()
        return original_get_data(*args, **kwargs)

    monkeypatch.setattr(Request, "get_data", record_get_data)
    with ThreadPoolExecutor(1) as executor:
        with protocol._upload_semaphore.acquire(protocol.MAX_UPLOAD_BYTES):
            upload_future = executor.submit(
                client.send_request, "POST", "/api/identify", encode_jpeg(render_single_face(BEN))
            )
            assert client.get_json("/api/status") and not body_read_event.wait(0.3)
        assert upload_future.result()[0] == 200 and body_read_event.is_set()


@pytest.mark.slow
def test_large_form_stays_in_memory_and_oversized_chunked_body_is_rejected(client, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/nowhere")
    part_header = b'--end\r\nContent-Disposition: form-data; name="photo"; filename="a.jpg"\r\n\r\n'
    form_chunks = [part_header, encode_jpeg(render_single_face(BEN)), bytes(2**21), b"\r\n--end--\r\n"]
    request_headers = {"Content-Type": "multipart/form-data; boundary=end"}
    _, response_body = client.send_request("POST", "/api/identify", iter(form_chunks), request_headers)
    assert response_body["faces"][0]["name"] == "Ben"
    assert client.send_request("POST", "/api/identify", iter([bytes(2**20)] * 128 + [b"more"]))[0] == 413


def test_history_returns_timeline_and_filtered_visits_for_one_day(client):
    visit_day = date.today() - timedelta(3)
    noon = datetime.combine(visit_day, time(12))
    before_midnight = datetime.combine(visit_day, time(23, 50))
    add_visits(
        client.people,
        ("Ben", "door", noon - timedelta(5), 10),
        ("Ada", "door", noon, 600),
        ("Ada", "yard", noon + timedelta(minutes=5), 600),
        (None, "door", before_midnight, 1200),
    )
    response_body = client.get_json(f"/api/history?day={visit_day}&limit=2")
    assert response_body["timeline"] == [
        {"name": "Ada", "visits": 2, "spans": [[720, 735]]},
        {"name": None, "visits": 1, "spans": [[1430, 1440]]},
    ]
    assert (response_body["total"], [visit["id"] for visit in response_body["visits"]]) == (3, ["v3", "v2"])
    assert (response_body["earlier"], response_body["later"]) == (
        str(visit_day - timedelta(5)),
        str(visit_day + timedelta(1)),
    )
    assert client.get_json(f"/api/history?day={response_body['later']}")["timeline"][0]["spans"] == [[0, 10]]
    assert client.get_json(f"/api/history?day={visit_day}&person=Ada&camera=yard")["total"] == 1
    for invalid_day in "soon", "0001-01-01", "9999-12-31":
        assert client.send_request("GET", f"/api/history?day={invalid_day}")[0] == 400


@pytest.mark.slow
def test_visit_is_corrected_from_stored_image_and_status_survives_corrupt_history(client):
    add_visits(client.people, (None, "door", datetime.now(), 0))
    face_jpeg = encode_jpeg(render_single_face(CY))
    with client.people.history.begin_transaction() as database:
        database.execute("INSERT INTO pictures VALUES ('v0', 1e12, ?)", [face_jpeg])
    assert client.get_json("/api/history")["visits"][0]["has_face"] and client.get_json("/api/visits/v0") == face_jpeg
    assert client.send_request("POST", "/api/visits/v0", {"name": "Cy"})[0] == 200
    assert client.get_json("/api/history")["visits"][0]["name"] == "Cy"

    client.people.history.path.write_text("damaged" * 100)
    client.cameras["door"].script = lambda time: render_swaying_face(ADA, time)
    wait_until(lambda: client.get_json("/api/status")["ongoing_visits"])
    assert "visits.sqlite" in client.send_request("GET", "/api/history")[1]["error"]


def test_cancel_with_stale_id_does_not_affect_later_enrolment(client):
    wait_until(lambda: client.get_json("/api/status")["state"] == "live")
    cancelled_enrolment_id = client.send_request("POST", "/api/enrolment", {"name": "Cy"})[1]["id"]
    assert client.send_request("DELETE", "/api/enrolment")[1]["state"] == "idle"
    client.send_request("POST", "/api/enrolment", {"name": "Dee"})
    assert client.send_request("DELETE", f"/api/enrolment?id={cancelled_enrolment_id}")[0] == 400
    assert client.get_json("/api/status")["enrolment"]["name"] == "Dee"


@pytest.mark.parametrize("is_local_camera", [True, False])
def test_preview_has_captions_and_mirrors_only_local_camera(is_local_camera):
    render_options = {}
    fake_view = SimpleNamespace(
        frame=SimpleNamespace(image=render_scene()),
        is_local_camera=is_local_camera,
        for_screen=lambda **kwargs: render_options.update(kwargs) or render_scene(),
    )
    live_api._encode_preview(fake_view, SimpleNamespace(get_captions=lambda fake_view: {3: "Cy"}), 320)
    assert render_options == {"mirrored": is_local_camera, "captions": {3: "Cy"}, "size": (320, 240)}


@pytest.mark.slow
def test_uploaded_video_enrols_primary_face_without_temporary_files(client, tmp_path, monkeypatch):
    def render_subject_and_bystander(time):
        return render_scene(
            (render_portrait(STRANGER, size=70), 540, 200), (render_portrait(CY, int(time * 5) % 5), 240, 240)
        )

    video_bytes = save_clip(tmp_path / "cy.mp4", render_subject_and_bystander, 1.5, frame_rate=10).read_bytes()
    monkeypatch.setattr(tempfile, "tempdir", "/nowhere")
    initial_jpeg_paths = set(Path().rglob("*.jpg"))
    # The scene cuts in the video may make the server ask for confirmation, so `confirm=1` gives it in advance.
    assert client.send_request("POST", "/api/people/Cy?confirm=1", video_bytes)[0] == 200
    assert {path.parent.name for path in set(Path().rglob("*.jpg")) - initial_jpeg_paths} == {"Cy"}
    expected_sample_paths = People("other").enrol("Cy", "cy.mp4", keep="all").paths
    uploaded_sample_paths = client.people.gallery.list_person_samples("Cy")
    assert {path.read_bytes() for path in uploaded_sample_paths} == {
        path.read_bytes() for path in expected_sample_paths
    }
    _, response_body = client.send_request("POST", "/api/identify", encode_jpeg(render_single_face(STRANGER)))
    assert response_body["faces"][0]["name"] is None
    _, response_body = client.send_request("POST", "/api/identify", encode_jpeg(render_single_face(CY, 0)))
    assert response_body["faces"][0]["name"] == "Cy"

    ffconcat_playlist = b"ffconcat version 1.0\nfile cy.mp4\n"  # cy.mp4 is in the server's working directory
    assert Path("cy.mp4").exists()
    _, response_body = client.send_request("POST", "/api/people/Cy", ffconcat_playlist)
    assert response_body["skipped"] == ["the photo: not a picture or a video, or damaged"]


def test_client_that_disconnects_before_response_causes_no_traceback(monkeypatch, capfd):
    unraisable_errors = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: unraisable_errors.append(repr(error.exc_value)))
    request_received_event = threading.Event()
    client_disconnected_event = threading.Event()
    app = Flask(__name__)

    @app.get("/")
    def respond_after_disconnection():
        request_received_event.set()
        client_disconnected_event.wait(30)
        return bytes(2**20)

    with server.create_listener("127.0.0.1", 0) as listener, server.run_server(app, listener):
        with socket.create_connection(listener.getsockname()) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert request_received_event.wait(30)
        client_disconnected_event.set()
    gc.collect()
    assert (unraisable_errors, capfd.readouterr().err) == ([], "")


@pytest.mark.slow
def test_forgetting_visitor_during_enrolment_raises_no_error(gallery):
    with run_web_app({"door": lambda time: render_swaying_face(CY, time)}) as client:
        visitor_url_path = f"/api/visitors/{wait_until(lambda: client.get_json('/api/status')['visitors'])[0]['id']}"
        confirmation_question = client.send_request("POST", visitor_url_path, {"name": "Ada"})[1]["question"]
        assert client.send_request("POST", "/api/enrolment", {"name": "Cy"})[0] == 200
        wait_until(lambda: client.get_json("/api/status")["enrolment"]["taken"])
        assert client.send_request("DELETE", visitor_url_path)[0] == 200
        assert client.get_json("/api/status")["visitors"] == []
        assert client.send_request("GET", visitor_url_path)[0] == 404
        assert client.send_request("POST", visitor_url_path, {"name": "Cy"})[0] == 404
        assert client.send_request("DELETE", f"/api/questions/{confirmation_question['id']}")[0] == 200
        assert client.send_request("DELETE", "/api/enrolment")[1]["is_cancelled"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("has_left", "history_days"),
    [
        (True, 30),
        (False, 30),
        (False, 0),
    ],
)
def test_visit_of_removed_person_never_returns_to_status(gallery, has_left, history_days):
    def list_visits():
        server_status = client.get_json("/api/status")
        return {visit["id"]: visit["name"] for visit in server_status["ongoing_visits"] + server_status["ended_visits"]}

    def wait_for_departure():
        client.cameras["door"].script = lambda time: render_scene()
        wait_until(lambda: not client.get_json("/api/status")["ongoing_visits"])

    camera_scripts = {"door": lambda time: render_swaying_face(ADA, time)}
    with run_web_app(camera_scripts, visit_gap=1, history_days=history_days) as client:
        (visit_id,) = wait_until(
            lambda: [listed_visit_id for listed_visit_id, name in list_visits().items() if name == "Ada"]
        )
        if history_days:
            wait_until(lambda: client.people.history.visit(visit_id))
        if has_left:
            wait_for_departure()
        assert client.send_request("DELETE", "/api/people/Ada?confirm=1")[0] == 200
        assert visit_id not in list_visits()
        wait_for_departure()
        assert visit_id not in list_visits()
        assert client.send_request("POST", "/api/people/Ada", encode_jpeg(render_single_face(CY)))[0] == 200
        assert client.send_request("POST", "/api/changes/undo")[0] == 200
        assert visit_id not in list_visits() and "Ada" not in list_visits().values()


def test_preview_frame_is_encoded_once_and_only_on_demand(monkeypatch):
    encoded_views = []
    monkeypatch.setattr(live_api, "_encode_preview", lambda view, *_: encoded_views.append(view) or b"jpeg")
    preview_encoder = live_api.PreviewEncoder(
        SimpleNamespace(view=SimpleNamespace(frame=SimpleNamespace(index=7))), None, 960
    )
    assert encoded_views == []
    assert [preview_encoder.wait_for_frame(-1, 0) for _ in range(5)] == [(7, b"jpeg")] * 5
    assert preview_encoder.wait_for_frame(7, 0.1) is None and len(encoded_views) == 1
