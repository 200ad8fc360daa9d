"""End-to-end tests of the `livefaces serve` web page in Chromium."""

from datetime import date, datetime, time, timedelta
from math import sin
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from livefaces.enrolment import camera
from tests.support.program import wait_until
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
    save_photo,
)
from tests.support.web_app import EMPTY_CAMERA_SCRIPTS, PORTRAIT_VIEWPORT, add_visits, click_button, run_web_app

LANDSCAPE_VIEWPORT = {"width": 740, "height": 300}


def drop_files(page, selector, *paths):
    """Drop `paths` on the element `selector` through the DevTools protocol, which also supports directories."""
    page.locator(selector).scroll_into_view_if_needed()
    element_box = page.locator(selector).bounding_box()
    cdp_session = page.context.new_cdp_session(page)
    drag_data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event_type in "dragEnter", "dragOver", "drop":
        drag_event = {"type": event_type, "x": element_box["x"] + 9, "y": element_box["y"] + 9, "data": drag_data}
        cdp_session.send("Input.dispatchDragEvent", drag_event)


@pytest.mark.browser
def test_live_view_updates_after_visitor_is_named_and_camera_disconnects(page):
    special_characters_name = "Zoë & 'co' #1 %41 AC/DC"
    camera_scripts = {"door": lambda time: render_swaying_face(CY, time), "yard": lambda time: render_scene()}
    with run_web_app(camera_scripts) as client:
        page.goto(client.link)
        door_camera_tile = page.locator("#cameras li").first
        yard_camera_tile = page.locator("#cameras li").last
        expect(yard_camera_tile.locator("img")).to_have_js_property("naturalWidth", 360)
        page.get_by_label("This visitor's name").first.fill(special_characters_name)
        page.keyboard.press("Enter")
        expect(page.locator("#current-faces li")).to_have_text([special_characters_name])
        expect(page.locator("#visits")).to_contain_text(special_characters_name)

        client.cameras["door"].mode = "off"
        expect(page.locator("#connection-state")).to_have_text("1 of 2 live")
        expect(door_camera_tile).to_contain_text("No picture: the camera reports an internal error")
        expect(door_camera_tile.locator("img")).to_be_hidden()
        expect(page.locator("#current-faces + p")).to_have_text("Nobody at the cameras that work.")

        visit_rows = page.locator("#visits")
        expect(visit_rows).not_to_contain_text("Here since")
        client.people.rename(special_characters_name, "Cy")
        expect(visit_rows).to_contain_text("Cy")
        client.people.remove("Cy")
        expect(visit_rows).not_to_contain_text("Cy")
        client.cameras["door"].mode = "on"
        expect(door_camera_tile.locator("img")).to_be_visible()
    expect(page.locator("#connection-state")).to_have_text("Offline")
    expect(page.locator("#current-faces + p")).to_have_text("There is no picture to tell from.")


@pytest.mark.browser
def test_guided_enrolment_works_by_keyboard_in_phone_viewport(page):
    page.set_viewport_size(PORTRAIT_VIEWPORT)
    with run_web_app(EMPTY_CAMERA_SCRIPTS, samples=1) as client:
        page.goto(client.link)
        expect(page.locator("#enrol-from-camera")).to_be_enabled()
        for _ in range(5):
            page.keyboard.press("Tab")
        page.keyboard.type("李明\n")
        expect(page.locator("#enrolment-panel")).to_contain_text("Enrolling 李明")
        expect(page.locator("#enrol-name")).to_have_value("")
        client.cameras["door"].script = lambda time: render_swaying_face(CY, time)
        expect(page.locator("#notification")).to_contain_text("Saved 1 sample of 李明")
        expect(page.locator("#current-faces li")).to_have_text(["李明"])
        assert page.evaluate("document.documentElement.scrollWidth") <= PORTRAIT_VIEWPORT["width"]

        page.locator("#enrol-name").fill("Cy")
        page.locator("#enrol-from-camera").dblclick()
        expect(page.locator("dialog")).to_contain_text("looks like 李明")
        expect(page.locator("dialog img")).not_to_have_js_property("naturalWidth", 0)
        page.locator("dialog").get_by_role("button", name="Cancel").click()
        expect(page.locator("#notification")).to_contain_text("Nothing was changed")
        assert list(client.people.gallery.list_directories()) == ["李明"]


@pytest.mark.browser
def test_enrolment_causes_no_layout_shift_and_result_is_shown_once_after_return(page, monkeypatch):
    monkeypatch.setattr(camera, "OUTCOME_DISPLAY_SECONDS", 0)
    page.set_viewport_size(LANDSCAPE_VIEWPORT)
    with run_web_app({"dead": lambda time: render_scene()} | EMPTY_CAMERA_SCRIPTS, samples=1) as client:
        client.cameras["dead"].mode = "off"
        page.goto(client.link)
        expect(page.locator("#connection-state")).to_have_text("1 of 2 live")
        page.locator("#enrol-form select").select_option("dead")
        expect(page.locator("#enrol-hint")).to_contain_text("There is no picture from dead. Choose door")
        page.reload()
        expect(page.locator("#enrol-from-camera")).to_be_enabled()
        initial_card_top = page.locator("#identify").evaluate("card => card.offsetTop")
        page.locator("#enrol-name").fill("Cy")
        page.keyboard.press("Enter")
        for selector in "#enrolment-cancel", "#enrolment-camera img":
            expect(page.locator(selector)).to_be_in_viewport(ratio=1)
        assert page.locator("#identify").evaluate("card => card.offsetTop") == initial_card_top

        page.goto("about:blank")
        client.cameras["door"].script = lambda time: render_swaying_face(CY, time)
        wait_until(lambda: client.get_json("/api/status")["enrolment"]["state"] == "idle")
        page.goto(client.link)
        expect(page.locator("#notification")).to_contain_text("Saved 1 sample of Cy")
        expect(page.locator("#notification")).to_contain_text("To add more")
        page.reload()
        expect(page.locator("#connection-state")).to_have_text("1 of 2 live")
        expect(page.locator("#notification")).to_be_hidden()


@pytest.mark.browser
def test_name_suggestion_can_be_accepted_or_declined(page, gallery, tmp_path):
    notification_locator = page.locator("#notification")
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        page.goto(client.link)
        expect(page.locator("#enrolled-names option")).to_have_count(2)
        for button_label, name in ("Use Ben", "Ben"), ("Keep Bne", "Bne"):
            page.locator("#enrol-name").fill("Bne")
            click_button(page, "Use camera")
            click_button(page, button_label)
            expect(page.locator("#enrolment-panel bdi")).to_have_text(name)
            page.locator("#enrolment-cancel").click()

        page.get_by_role("link", name="People").click()
        for person, button_label, name in (BEN, "Use Ben", "Ben"), (CY, "Keep Bne", "Bne"):
            page.locator("#add-person [list]").fill("Bne")
            with page.expect_file_chooser() as file_chooser:
                click_button(page, "Choose photos or video")
            file_chooser.value.set_files(save_photo(tmp_path / f"{name}.png", render_single_face(person)))
            expect(page.locator("dialog")).to_contain_text("Did you mean Ben?")
            click_button(page, button_label)
            expect(notification_locator).to_contain_text(f"Saved 1 sample of {name}")
        drop_files(page, "#people-list > li:first-child", save_photo(tmp_path / "more.png", render_single_face(ADA)))
        expect(notification_locator).to_contain_text("Saved 1 sample of Ada")


@pytest.mark.browser
def test_dropped_photos_are_saved_only_after_valid_name_and_confirmation(page, gallery, tmp_path):
    photo_directory = tmp_path / "photos"
    notification_locator = page.locator("#notification")
    photo_images = [
        render_single_face(CY, 0),
        render_single_face(CY, 1),
        render_single_face(CY, 5),
        render_single_face(ADA),
        render_scene(),
    ]
    for photo_index, image in enumerate(photo_images):
        save_photo(photo_directory / f"{photo_index}.png", image)
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        page.goto(client.link)
        page.locator("#enrol-name").fill("..")
        drop_files(page, "#identify", save_photo(tmp_path / "who.png", render_ada_and_stranger(0)))
        expect(page.locator("#identify-result")).to_have_text("who.png: Ada, Unknown")
        expect(page.locator("#identify img")).to_have_js_property("naturalWidth", 640)
        assert sorted(page.locator("#identify-labels bdi").all_inner_texts()) == ["Ada", "Unknown"]
        drop_files(page, "#identify", gallery / "Ada")
        expect(notification_locator).to_contain_text("one photo at a time")
        expect(page.locator("#identify-result")).to_be_empty()
        expect(page.locator("#identify img")).to_be_hidden()
        drop_files(page, "header", photo_directory)
        expect(notification_locator).to_contain_text("Nothing was saved")
        drop_files(page, "#enrol-form", photo_directory)
        expect(notification_locator).to_contain_text("'..' cannot be a name")

        page.locator("#enrol-name").fill("Cy")
        drop_files(page, "#enrol-form", photo_directory)
        expect(page.locator("dialog li").first).to_contain_text("3.png")  # the photo with a warning is listed first
        click_button(page, "Cancel")
        expect(notification_locator).to_contain_text("Cancelled")
        expect(notification_locator).to_contain_text("4.png: no face found")

        page.locator("#enrol-name").fill("Cy")
        drop_files(page, "#enrol-form", photo_directory)
        expect(page.locator("dialog li:not(:has(:checked))")).to_contain_text("3.png looks like Ada")
        expect(page.locator("dialog li img").first).not_to_have_js_property("naturalWidth", 0)
        click_button(page, "Save 3 faces as Cy")
        expect(notification_locator).to_contain_text("Saved 3 samples of Cy")
        expect(notification_locator).to_contain_text("4.png: no face found")
        expect(page.locator("#enrol-name")).to_have_value("")
        assert list(map(len, client.people.gallery.list_samples().values())) == [5, 5, 3]


@pytest.mark.browser
def test_people_view_renames_and_deletes_people_and_samples(page, gallery, tmp_path):
    name_with_html_markup = "<img src=x onerror=alert(1)>"
    person_rows = page.locator("#people-list summary")
    (gallery / "Ben").rename(gallery / name_with_html_markup)
    save_photo(gallery / "Cy" / "only.png", render_single_face(CY))
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        page.goto(client.link + "#people")
        expect(person_rows).to_have_text([f"{name_with_html_markup}5 samples", "Ada5 samples", "Cy1 sample"])
        person_rows.first.click()
        click_button(page, "Rename or merge")
        page.keyboard.type("../Sara\n")
        expect(page.locator("dialog .error-message")).to_contain_text("cannot be a name")
        expect(page.locator("dialog [name=person-name]")).to_have_value("../Sara")
        page.keyboard.type("שרה\n")
        expect(person_rows.filter(has_text="שרה")).to_be_focused()

        page.keyboard.press("Enter")
        click_button(page, "Rename or merge")
        page.keyboard.type("Ada\n")
        expect(page.locator("dialog")).to_contain_text("look like different people")
        click_button(page, "Cancel")

        click_button(page, "Delete person")
        expect(page.get_by_role("button", name="Delete שרה")).to_have_class("danger")
        # A photo uploaded while the delete dialog is open must show its own dialog only after that one closes.
        page.set_input_files("#enrol-files", save_photo(tmp_path / "late.png", render_single_face(STRANGER)))
        click_button(page, "Delete שרה")
        expect(page.locator("dialog")).to_contain_text("Who is in this photo?")
        page.keyboard.press("Escape")
        expect(person_rows).to_have_count(2)

        person_rows.last.click()
        click_button(page, "Delete this sample of Cy")
        page.locator("dialog .danger").click()
        expect(person_rows.last).to_have_text("Cy0 samples")
        expect(person_rows.last.locator("img")).to_be_hidden()


@pytest.mark.browser
def test_history_view_corrects_paginates_and_filters_visits(page, gallery):
    page.set_viewport_size(PORTRAIT_VIEWPORT)
    noon = datetime.combine(date.today() - timedelta(2), time(12))
    visit_rows = page.locator("#history-visits li")
    camera_scripts = {"door": lambda time: render_scene((render_portrait(BEN, 0), 320 + 8 * sin(5 * time), 240))}
    with run_web_app(camera_scripts) as client:
        ada_visits = [("Ada", "yard", noon + timedelta(minutes=minute), 30) for minute in range(60)]
        add_visits(client.people, *ada_visits, (None, "door", noon, 5))
        page.goto(client.link + "#history")
        expect(visit_rows.first.locator(".avatar img")).to_be_visible()
        click_button(page, "Correct…")
        click_button(page, "Not Ben")
        expect(page.locator("dialog")).to_contain_text("looks very like Ben")
        page.locator("dialog .danger").click()
        expect(page.locator("#notification")).to_contain_text("who is not Ben")
        expect(visit_rows.last).to_contain_text("Unknown")

        page.get_by_label("Earlier day").click()
        expect(page.locator("#history-title")).to_contain_text("61 visits")
        expect(page.locator("#timeline li")).to_have_text(["Ada", "Unknown"])
        click_button(page, "Show more")
        expect(visit_rows).to_have_count(61)
        assert page.evaluate("document.documentElement.scrollWidth") <= PORTRAIT_VIEWPORT["width"]
        page.locator("[name=camera]").select_option("door")
        expect(visit_rows).to_have_count(1)
        page.locator("[name=person]").select_option("Ada")
        expect(page.get_by_text("No such visits on this day")).to_be_visible()
        page.reload()
        expect(page.locator("[name=day]")).to_have_value(str(noon.date()))
        expect(page.locator("[name=person]")).to_have_value("Ada")
        expect(page.locator("[name=camera]")).to_have_value("door")

        page.get_by_role("link", name="People").click()
        click_button(page, "Delete this known stranger")
        page.locator("dialog .danger").click()
        expect(page.locator("#strangers li")).to_have_count(0)
        assert client.people.strangers() == {}


@pytest.mark.browser
def test_attendance_links_to_unknown_visits_that_can_be_named_without_image(page, gallery):
    noon = datetime.combine(date.today() - timedelta(2), time(12))
    visit_rows = page.locator("#history-visits li")
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        add_visits(client.people, ("Ada", "door", noon, 600), (None, "door", noon, 5), (None, "yard", noon, 9))
        start_date = str(date.today() - timedelta(20))
        page.goto(f"{client.link}&since={start_date}#attendance")
        attendance_day_card = page.locator("#attendance-days > li").last
        expect(attendance_day_card.locator("tbody tr")).to_have_text(["Ada12:00:0012:10:0010 min"])
        expect(attendance_day_card).to_contain_text("2 Unknown visits")
        attendance_day_card.get_by_role("link", name="Open in History").click()
        expect(visit_rows).to_have_count(2)

        click_button(page, "Name…")
        expect(page.locator("dialog")).to_contain_text("a name teaches nothing")
        page.keyboard.type("Bne\n")
        click_button(page, "Use Ben")
        expect(page.locator("#notification")).to_contain_text("taught nothing")
        expect(visit_rows).to_have_count(1)
        click_button(page, "Name…")
        click_button(page, "Delete visit")
        page.locator("dialog .danger").click()
        expect(visit_rows).to_have_count(0)

        page.get_by_role("link", name="Attendance").click()
        expect(page.locator("[name=since]")).to_have_value(start_date)
        expect(attendance_day_card.locator("tbody th")).to_have_text(["Ada", "Ben"])
        expect(attendance_day_card.locator(".unresolved")).to_be_hidden()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        assert f"{noon.date()},Ben,present,12:00:00" in download.value.path().read_text()


@pytest.mark.browser
def test_tap_confirms_guess_or_removes_visitor_card_on_touch_screen(browser, gallery):
    phone_context = browser.new_context(viewport=PORTRAIT_VIEWPORT, has_touch=True, is_mobile=True)
    with phone_context, run_web_app(EMPTY_CAMERA_SCRIPTS, picture_days=7) as client:
        page = phone_context.new_page()
        status_response = client.get_json("/api/status")
        recorded_requests = []
        visitor_fields = {"seen": "2026-01-01T09:00:00Z", "camera": "door"}
        status_response["visitors"] = [
            visitor_fields | {"id": 2, "guess": "Ben"},
            visitor_fields | {"id": 1, "guess": None},
        ]

        def handle_visitor_request(route):
            if route.request.method == "GET":
                route.abort()
                return
            recorded_requests.append(
                (route.request.method, urlsplit(route.request.url).path, route.request.post_data_json)
            )
            status_response["visitors"].pop()
            route.fulfill(json={"message": "Done"})

        page.route("**/api/status?*", lambda route: route.fulfill(json=status_response))
        page.route("**/api/visitors/**", handle_visitor_request)
        page.goto(client.link)
        expect(page.locator("#retention-note")).to_contain_text("is saved on disk for up to 7 days")
        page.get_by_role("button", name="Forget").first.tap()
        expect(page.locator("#visitors li")).to_have_count(1)
        expect(page.locator("#visitors .guess")).to_contain_text("Is this Ben?")
        expect(page.locator("#visitors .new-face")).to_be_visible()
        expect(page.locator("#visitors .enrolled-face")).not_to_have_js_property("naturalWidth", 0)
        expect(page.locator("#visitors input")).to_have_value("")
        page.get_by_role("button", name="Yes").tap()
        expect(page.locator("#visitors li")).to_have_count(0)
        assert recorded_requests == [
            ("DELETE", "/api/visitors/1", None),
            ("POST", "/api/visitors/2/confirm", {"name": "Ben"}),
        ]


@pytest.mark.browser
def test_forget_button_deletes_stored_visit_image(page):
    with run_web_app({"door": lambda time: render_swaying_face(STRANGER, time)}, picture_days=7, visit_gap=1) as client:
        page.goto(client.link)
        expect(page.locator("#visitors li")).to_have_count(1)
        client.cameras["door"].script = EMPTY_CAMERA_SCRIPTS["door"]
        visit_id = wait_until(lambda: client.get_json("/api/status")["ended_visits"])[0]["id"]
        wait_until(lambda: client.people.history.picture(visit_id))
        click_button(page, "Forget")
        expect(page.locator("#visits .avatar img")).to_be_hidden()
        assert not client.people.history.picture(visit_id)


@pytest.mark.browser
def test_visitor_cards_keep_position_while_hovered_and_reset_after_restart(page):
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        status_response = client.get_json("/api/status")
        visitor_cards = page.locator("#visitors li")

        def set_visitors(*visitor_ids):
            status_response["visitors"] = [
                {"id": visitor_id, "seen": f"2026-01-01T0{visitor_id}:00:00Z", "camera": "door"}
                for visitor_id in visitor_ids
            ]

        page.route("**/api/status?*", lambda route: route.fulfill(json=status_response))
        set_visitors(2, 1)
        page.goto(client.link)
        visitor_cards.last.hover()
        set_visitors(3, 2)
        expect(visitor_cards).to_contain_text(["1:00", "2:00", "3:00"])
        expect(visitor_cards.first).to_have_js_property("inert", True)
        page.locator("h1").hover()
        expect(visitor_cards).to_have_count(2)

        visitor_cards.first.locator("input").fill("Cy")
        status_response["run"] = "after a restart, when these ids are other people's"
        expect(visitor_cards.first.locator("input")).to_have_value("")


@pytest.mark.browser
def test_page_reports_token_errors_load_failures_and_partial_results(page, gallery):
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        page.goto(client.link.partition("?")[0])
        expect(page.get_by_role("heading")).to_have_text("This link does not open livefaces")

        page.route("**/api/people?*", lambda route: route.abort())
        page.goto(client.link + "#people")
        expect(page.locator("#people-list + p")).to_contain_text("could not be loaded")
        page.unroute("**/api/people?*")
        expect(page.locator("#people-list > li")).to_have_count(2)

        invalid_files = [
            {"name": f"{file_index}.jpg", "mimeType": "image/jpeg", "buffer": b"junk"} for file_index in range(10)
        ]
        page.set_input_files("#enrol-files", invalid_files)
        page.get_by_role("dialog").get_by_role("combobox").fill("Cy")
        page.keyboard.press("Enter")
        expect(page.locator("#notification details:not([open]) summary")).to_have_text("10 files not used")

        status_response = client.get_json("/api/status")
        status_response["enrolment"] |= {"state": "collecting", "id": "1", "advice": "The light is behind"}
        page.route("**/api/status?*", lambda route: route.fulfill(json=status_response))
        expect(page.locator("#enrolment-panel .advice")).to_have_text("The light is behind")
        status_response["last_enrolment"] |= {"state": "saved", "id": "1", "message": "Cut short", "is_partial": True}
        status_response["enrolment"] = status_response["last_enrolment"]
        status_response["cameras"][0]["state"] = "ended"
        expect(page.locator("#notification[data-kind=partial]")).to_contain_text("Cut short")
        expect(page.locator("#enrol-hint")).to_contain_text("The video has ended. Restart")

        page.route("**/api/status?*", lambda route: route.continue_(url=route.request.url + "old"))
        expect(page.locator("#connection-error")).to_contain_text("token has been replaced")
