"""End-to-end tests of confirmation dialogs, cancellation and undo on the web page, in Chromium."""

import threading

import pytest
from playwright.sync_api import expect

from livefaces.enrolment.edit import Cancellation
from livefaces.media.images import encode_jpeg
from tests.support.program import wait_until
from tests.support.scenes import ADA, CY, STRANGER, render_scene, render_single_face, render_swaying_face, save_photo
from tests.support.web_app import (
    EMPTY_CAMERA_SCRIPTS,
    PORTRAIT_VIEWPORT,
    click_button,
    count_samples,
    run_web_app,
    start_guided_enrolment,
)

pytestmark = pytest.mark.browser


def test_change_is_undone_from_notification_at_once_and_from_list_after_question(page, gallery, tmp_path):
    notification_locator = page.locator("#notification")
    photo_path = save_photo(tmp_path / "cy.png", render_single_face(CY))
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        page.goto(client.link + "#people")
        page.locator("#add-person [list]").fill("Cy")
        page.set_input_files("#add-person-files", photo_path)
        notification_locator.get_by_role("button", name="Undo").click()
        expect(notification_locator).to_contain_text("Undid change 1")
        expect(page.locator("#undo-change")).to_be_hidden()
        expect(page.locator("#people-list > li")).to_have_count(2)

        client.people.enrol("Cy", photo_path)
        client.people.remove("Ben")
        expect(page.locator("#changes .description")).to_have_text(
            ["Removed a person for good", "Enrolled Cy (1 sample)"]
        )
        expect(page.locator("#changes").get_by_role("button")).to_have_count(1)
        click_button(page, "Undo: Enrolled Cy")
        expect(page.locator("dialog")).to_contain_text("Deletes 1 sample of Cy")
        click_button(page, "Cancel")
        expect(notification_locator).to_contain_text("Nothing was changed")
        assert count_samples(client.people) == {"Ada": 5, "Cy": 1}
        click_button(page, "Undo: Enrolled Cy")
        page.locator("dialog .danger").click()
        expect(page.locator("#people-list > li")).to_have_count(1)


def test_second_correction_shows_effect_and_denial_offers_to_undo_its_cause(page, gallery):
    dialog = page.locator("dialog")
    visit_rows = page.locator("#visits li")
    with run_web_app({"door": lambda time: render_swaying_face(CY, time)}, visit_gap=1) as client:
        page.goto(client.link)
        page.get_by_label("This visitor's name").fill("Cyrus")
        page.keyboard.press("Enter")
        expect(visit_rows.locator("> p bdi")).to_have_text(["Cyrus"])
        initial_sample_counts = count_samples(client.people)
        click_button(page, "Correct…")
        expect(dialog).to_contain_text("A name also teaches this face")
        page.keyboard.type("Dee\n")
        expect(dialog).to_contain_text("from Cyrus to Dee and renames 1 visit")
        click_button(page, "Cancel")
        expect(page.locator("#notification")).to_contain_text("Nothing was changed")
        assert count_samples(client.people) == initial_sample_counts

        client.cameras["door"].script = EMPTY_CAMERA_SCRIPTS["door"]
        expect(page.locator("#visits")).not_to_contain_text("Here since")
        client.cameras["door"].script = lambda time: render_swaying_face(CY, time)
        expect(visit_rows.locator("> p bdi")).to_have_text(["Cyrus", "Cyrus"])
        expect(visit_rows.first.locator(".avatar img")).to_be_visible()
        click_button(page, "Correct…")
        click_button(page, "Not Cyrus")
        expect(dialog).to_contain_text("only through change 1")
        click_button(page, "Undo that change too")
        expect(visit_rows.locator("> p bdi")).to_have_text(["Unknown", "Unknown"])
        assert count_samples(client.people) == {"Ada": 5, "Ben": 5}


def test_cancel_after_denial_changes_nothing_and_denial_leaves_no_card(page, gallery):
    with run_web_app({"door": lambda time: render_swaying_face(ADA, time)}) as client:
        page.goto(client.link)
        expect(page.locator("#visits .avatar img")).to_be_visible()
        click_button(page, "Correct…")
        click_button(page, "Not Ada")
        expect(page.locator("dialog")).to_contain_text("looks very like Ada")
        page.keyboard.press("Escape")
        expect(page.locator("#notification")).to_contain_text("Nothing was changed")
        (visit,) = client.get_json("/api/status")["ongoing_visits"]
        assert (visit["name"], client.people.strangers(), client.people.list_changes()) == ("Ada", {}, [])

        client.cameras["door"].script = EMPTY_CAMERA_SCRIPTS["door"]
        assert client.send_request("POST", f"/api/visits/{visit['id']}/deny?confirm=1", {"name": "Ada"})[0] == 200
        assert client.get_json("/api/status")["visitors"] == []


def test_late_cancel_is_reported_with_undo_button(page, monkeypatch):
    committed_event = threading.Event()
    cancel_requested_event = threading.Event()
    original_try_commit, original_try_cancel = Cancellation.try_commit, Cancellation.try_cancel

    def commit_and_wait_for_cancel(cancellation):
        has_committed = original_try_commit(cancellation)
        committed_event.set()
        cancel_requested_event.wait(60)
        return has_committed

    monkeypatch.setattr(Cancellation, "try_commit", commit_and_wait_for_cancel)
    monkeypatch.setattr(
        Cancellation, "try_cancel", lambda self: (original_try_cancel(self), cancel_requested_event.set())[0]
    )
    with run_web_app({"door": lambda time: render_swaying_face(CY, time)}, samples=1) as client:
        page.goto(client.link)
        start_guided_enrolment(page, "Cy")
        wait_until(committed_event.is_set)
        page.locator("#enrolment-cancel").click()
        expect(page.locator("#notification")).to_contain_text("came too late")
        page.locator("#undo-change").click()
        expect(page.locator("#notification")).to_contain_text("Undid")
        assert count_samples(client.people) == {}


def test_enrolment_question_is_answered_in_dialog_and_interruption_is_reported(page, gallery):
    with run_web_app({"door": lambda time: render_swaying_face(ADA, time)}, samples=1) as client:
        page.goto(client.link)
        start_guided_enrolment(page, "Zoe")
        expect(page.locator("dialog")).to_contain_text("Saves 1 sample of Zoe")
        client.people.live.cancel()
        expect(page.locator("#notification")).to_contain_text("Enrolling Zoe was interrupted")
        expect(page.locator("dialog")).to_have_count(0)

        start_guided_enrolment(page, "Zoe")
        click_button(page, "Save as Zoe")
        expect(page.locator("#notification")).to_contain_text("Saved 1 sample of Zoe")
        expect(page.locator("#undo-change")).to_be_visible()


def test_selected_camera_stays_selected_after_it_disconnects(page):
    with run_web_app(EMPTY_CAMERA_SCRIPTS | {"yard": lambda time: render_scene()}) as client:
        wait_until(lambda: client.get_json("/api/status")["state"] == "live")
        page.goto(client.link)
        expect(page.locator("#connection-state")).to_have_text("Live")
        client.cameras["door"].mode = "off"
        expect(page.locator("#connection-state")).to_have_text("1 of 2 live")
        expect(page.locator("#enrol-form select")).to_have_value("door")
        expect(page.locator("#enrol-from-camera")).to_be_disabled()


def test_phone_layout_shows_all_names_whole_tabs_readable_labels_and_upload_progress(page, gallery):
    page.set_viewport_size(PORTRAIT_VIEWPORT)
    (gallery / "Ada").rename(gallery / "Zoe")
    (gallery / "Ben").rename(gallery / "bob")
    save_photo(gallery / "Émile" / "0.png", render_single_face(CY))
    with run_web_app({"door": lambda time: render_swaying_face(STRANGER, time)}) as client:
        status_response = wait_until(
            lambda: (status_response := client.get_json("/api/status"))["faces"] and status_response
        )
        status_response["cameras"][0]["faces"] = [
            {"track": track_id, "name": f"Colleague {track_id}"} for track_id in range(7)
        ]
        page.route("**/api/status?*", lambda route: route.fulfill(json=status_response))
        page.goto(client.link)
        page.locator("#current-faces").scroll_into_view_if_needed()
        expect(page.locator("#current-faces li").nth(6)).to_be_in_viewport(ratio=1)
        expect(page.locator("#cameras img")).to_have_js_property("naturalWidth", 280)
        assert len({link.bounding_box()["y"] for link in page.locator("nav a").all()}) == 1
        assert page.locator("nav").bounding_box()["height"] < 50

        page.get_by_role("link", name="People").click()
        expect(page.locator("#people-list summary bdi")).to_have_text(["bob", "Émile", "Zoe"])
        page.route("**/api/people/-?*", lambda route: None)  # leaves the upload request pending forever
        upload_file = {"name": "zoe.jpg", "mimeType": "image/jpeg", "buffer": encode_jpeg(render_single_face(ADA))}
        page.locator("#people-list [type=file]").last.set_input_files(upload_file)
        expect(page.locator("#uploads")).to_have_text("Looking for Zoe in 1 file…")
        expect(page.locator("#uploads progress")).to_be_in_viewport(ratio=1)
