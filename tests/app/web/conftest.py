import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.web_app import INSECURE_HOST

expect.set_options(timeout=40_000)


@pytest.fixture(scope="package")
def browser():
    if not (chromium_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        launch_args = ["--no-proxy-server", f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium_path, args=launch_args)


@pytest.fixture
def page(browser):
    """Yield a browser page, and fail the test on an uncaught JavaScript error or a request to an external host."""
    allowed_hosts = "//127.0.0.1:", f"//{INSECURE_HOST}:"
    page_errors = []

    def record_external_request(request):
        if not any(host in request.url for host in allowed_hosts):
            page_errors.append(request.url)

    with browser.new_context(ignore_https_errors=True) as browser_context:
        page = browser_context.new_page()
        page.on("pageerror", page_errors.append)
        page.on("request", record_external_request)
        yield page
        assert page_errors == []
