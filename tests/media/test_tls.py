"""Tests for certificate verification, with TLS cameras on the loopback interface."""

import sys
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest

from livefaces import LivefacesError, load_config, open_camera, open_cameras
from tests.media.test_stream import SMALL_IMAGE, create_http_server, encode_video, needs_rtsp_server, run_rtsp_server
from tests.support.loopback import MjpegCamera, create_certificate_authority, find_free_port
from tests.support.program import wait_until

UNTRUSTED_ERROR_REGEX = r"certificate is not trusted \(.+\); set certificate to"


@contextmanager
def serve_mjpeg(issuer):
    with MjpegCamera(lambda time: SMALL_IMAGE, 50).enable_tls(issuer) as camera:
        yield camera.address


@contextmanager
def serve_hls(issuer, segment_issuer=None):
    """Yield the URL of an HLS playlist. A second server, with a certificate from `segment_issuer`, has the segments."""
    segment_bytes = encode_video(5, "mpegts")
    segment_server = create_http_server(lambda request: request.send_body("video/mp2t", segment_bytes))
    with segment_server.enable_tls(segment_issuer or issuer):
        segment_entries = "".join(
            f"#EXTINF:0.2,\n{segment_server.address}{segment_index}.ts\n" for segment_index in range(3)
        )
        playlist_bytes = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{segment_entries}#EXT-X-ENDLIST\n".encode()
        playlist_server = create_http_server(lambda request: request.send_body("application/x-mpegURL", playlist_bytes))
        with playlist_server.enable_tls(issuer):
            yield playlist_server.address + "index.m3u8"


@contextmanager
def serve_rtsps(issuer):
    rtsps_port = find_free_port()
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("pair.pem")
    Path("clip.mp4").write_bytes(encode_video(50))
    tls_config = f"rtspEncryption: optional\nrtspsAddress: 127.0.0.1:{rtsps_port}\n"
    with run_rtsp_server(
        find_free_port(), "pw", "clip.mp4", f"{tls_config}rtspServerKey: pair.pem\nrtspServerCert: pair.pem\n"
    ):
        stream_url = f"rtsps://me:pw@127.0.0.1:{rtsps_port}/door"
        with open_camera(stream_url, certificate="any", wait=False) as camera_source:
            wait_until(lambda: camera_source.read_latest_frame(1))
        yield stream_url


def can_read_frames(address, **options):
    with open_camera(address, **options) as camera_source:
        return [frame.grey.shape for frame in islice(camera_source, 2)] == [SMALL_IMAGE.shape[:2]] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="the system's trust store can be overridden only on Linux")
@pytest.mark.parametrize("serve_camera", [serve_mjpeg, serve_hls, pytest.param(serve_rtsps, marks=needs_rtsp_server)])
@pytest.mark.slow
def test_camera_is_trusted_via_system_store_or_certificate_setting(serve_camera, monkeypatch, capfd):
    create_certificate_authority("other.pem")
    with serve_camera(create_certificate_authority("home.pem")) as camera_url:
        for certificate in None, "other.pem":
            with pytest.raises(LivefacesError, match=UNTRUSTED_ERROR_REGEX):
                open_camera(camera_url, certificate=certificate)
        assert can_read_frames(camera_url, certificate=Path("home.pem")) and can_read_frames(
            camera_url, certificate="any"
        )
        monkeypatch.setenv("SSL_CERT_FILE", "home.pem")
        assert can_read_frames(camera_url) and can_read_frames(camera_url, certificate="other.pem")
    assert "Traceback" not in capfd.readouterr().err


def test_system_certificate_directory_is_trusted(monkeypatch):
    Path("certs").mkdir()
    create_certificate_authority("certs/00000000.0")
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    monkeypatch.setenv("SSL_CERT_DIR", "certs")
    with serve_mjpeg(create_certificate_authority("certs/11111111.0")) as camera_url:
        assert can_read_frames(camera_url)


@pytest.mark.slow
def test_every_hls_segment_is_read_and_verified(capfd):
    trusted_authority = create_certificate_authority("home.pem")
    with serve_hls(trusted_authority) as camera_url, open_camera(camera_url, certificate="home.pem") as camera_source:
        wait_until(lambda: camera_source.has_ended)
        assert camera_source.read_latest_frame(0).index == 3 * 5 - 1
    with (
        serve_hls(trusted_authority, create_certificate_authority("other.pem")) as camera_url,
        pytest.raises(LivefacesError, match=UNTRUSTED_ERROR_REGEX),
    ):
        open_camera(camera_url, certificate="home.pem")
    assert not capfd.readouterr().err


def test_certificate_with_hostname_mismatch_is_rejected():
    camera = MjpegCamera(lambda time: SMALL_IMAGE).enable_tls(
        create_certificate_authority("home.pem"), "camera.example"
    )
    with camera, pytest.raises(LivefacesError, match="mismatch"):
        open_camera(camera.address, certificate="home.pem")


def test_per_camera_certificate_path_is_relative_to_config_file():
    Path("etc").mkdir()
    with (
        serve_mjpeg(create_certificate_authority("etc/door.pem")) as door_address,
        serve_mjpeg(create_certificate_authority("etc/all.pem")) as hall_address,
    ):
        door_settings_yaml = f"{{source: '{door_address}', certificate: door.pem}}"
        cameras_yaml = f"{{door: {door_settings_yaml}, hall: '{hall_address}', yard: '{door_address}'}}"
        Path("etc/config.yaml").write_text(f"certificate: all.pem\ncamera: {cameras_yaml}")
        with open_cameras(load_config("etc/config.yaml")) as sources_by_name:
            assert sources_by_name["door"].read_latest_frame(20) and sources_by_name["hall"].read_latest_frame(20)
            assert "not trusted" in wait_until(lambda: sources_by_name["yard"].error_message)


@pytest.mark.parametrize(
    ("file_name", "expected_reason"), [("missing.pem", "No such file"), ("junk.pem", "holds no certificate")]
)
def test_invalid_certificate_file_is_rejected_before_connecting(file_name, expected_reason):
    Path("junk.pem").write_text("junk")
    with pytest.raises(LivefacesError, match=f"certificate must be .* {file_name}: {expected_reason}"):
        open_camera(f"https://127.0.0.1:{find_free_port()}/", certificate=file_name, wait=False)
