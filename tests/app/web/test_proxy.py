"""Tests of the `livefaces serve` web page behind an nginx reverse proxy."""

import shutil
import socket
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from playwright.sync_api import expect

from tests.support.loopback import find_free_port
from tests.support.program import start_process, wait_until
from tests.support.scenes import CY, render_single_face, save_photo
from tests.support.web_app import EMPTY_CAMERA_SCRIPTS, INSECURE_HOST, WebClient, click_button, run_web_app

NGINX_PATH = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
pytestmark = pytest.mark.skipif(not NGINX_PATH, reason="needs nginx")
RECOMMENDED_DIRECTIVES = """
    proxy_http_version 1.1;
    client_max_body_size 128m;
    proxy_request_buffering off;
    proxy_read_timeout 10m;
"""


@contextmanager
def run_nginx(client, path="/", *, tls=False, directives=""):
    """Run nginx as a reverse proxy for `client` under `path`, and yield the proxied URL of the page."""
    proxy_port = find_free_port()
    nginx_prefix_directory = Path.cwd()
    upstream_url = f"http://{urlsplit(client.link).netloc}{'' if path == '/' else '/'}"
    trustme.CA().issue_cert(INSECURE_HOST).private_key_and_cert_chain_pem.write_to_path("site.pem")
    temp_path_directives = "".join(
        f"{nginx_module}_temp_path spool;" for nginx_module in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    Path("nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {temp_path_directives}
            server {{
                listen 127.0.0.1:{proxy_port} {"ssl" if tls else ""};
                ssl_certificate site.pem; ssl_certificate_key site.pem;
                location {path} {{ proxy_pass {upstream_url}; {directives} }}
                location = /other-site {{ default_type text/html; return 200 "<p>Another site"; }}
            }}
        }}""")

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy_port)):
            return True

    with start_process(
        [NGINX_PATH, "-p", nginx_prefix_directory, "-c", nginx_prefix_directory / "nginx.conf", "-e", "stderr"]
    ):
        wait_until(is_listening)
        yield f"{'https' if tls else 'http'}://{INSECURE_HOST}:{proxy_port}{path}?token=secret"


@pytest.mark.parametrize(
    ("path", "tls", "directives"),
    [("/", False, ""), ("/home/faces/", True, RECOMMENDED_DIRECTIVES)],
    ids=["plain", "tls"],
)
@pytest.mark.browser
def test_page_works_behind_reverse_proxy(page, gallery, tmp_path, path, tls, directives):
    special_characters_name = "AC/DC %2F ë?"
    with (
        run_web_app(EMPTY_CAMERA_SCRIPTS) as client,
        run_nginx(client, path, tls=tls, directives=directives) as proxied_page_url,
    ):
        page.goto(proxied_page_url)
        expect(page.locator("#cameras img")).to_have_js_property("naturalWidth", 640)
        expect(page.locator("header")).to_have_css("display", "flex")
        page.locator("#enrol-name").fill(special_characters_name)
        page.set_input_files("#enrol-files", save_photo(tmp_path / "cy.png", render_single_face(CY)))
        expect(page.locator("#notification")).to_contain_text(f"Saved 1 sample of {special_characters_name}")

        page.get_by_role("link", name="People").click()
        person_row = page.locator("#people-list summary", has_text=special_characters_name)
        expect(person_row.locator("img")).not_to_have_js_property("naturalWidth", 0)
        person_row.click()
        click_button(page, "Delete person")
        page.locator("dialog .danger").click()
        expect(person_row).to_have_count(0)

        page.set_input_files("#identify-file", {"name": "large.jpg", "mimeType": "image/jpeg", "buffer": bytes(2**21)})
        expect(page.locator("#notification")).to_contain_text(
            "picture, or damaged" if directives else "client_max_body_size"
        )


@pytest.mark.browser
def test_cross_origin_request_is_rejected_despite_valid_token(page, gallery):
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client, run_nginx(client) as proxied_page_url:
        proxy_client = WebClient(proxied_page_url.replace(INSECURE_HOST, "127.0.0.1"))
        wait_until(lambda: client.get_json("/api/status")["state"] == "live")
        page.goto(proxy_client.link.replace("/?token=secret", "/other-site"))
        cross_origin_post_javascript = """(url) => Promise.allSettled([
            fetch(url, { method: "POST", body: '{"name": "Cy"}', mode: "no-cors" }),
            fetch(url, { method: "POST", body: '{"name": "Cy"}', headers: { "Livefaces-Site": "same-origin" } }),
        ]).then((results) => results.map(({ status }) => status))"""
        for target_url in proxied_page_url, client.link:
            assert (
                page.evaluate(cross_origin_post_javascript, target_url.replace("/?", "/api/enrolment?"))[1]
                == "rejected"
            )
        assert client.get_json("/api/status")["enrolment"]["state"] == "idle"

        for extra_headers in (
            {},
            {"X-Forwarded-Host": "other.test"},
            {"Sec-Fetch-Site": "same-site", "Livefaces-Site": "same-origin"},
        ):
            cross_origin_headers = {"Origin": "http://other.test"} | extra_headers
            assert proxy_client.send_request("POST", "/api/enrolment", {"name": "Cy"}, cross_origin_headers)[0] == 403
        assert proxy_client.send_request("POST", "/api/enrolment", {"name": "Cy"})[0] == 200
