"""End-to-end tests of the Attendance and Review views, in Chromium."""

from datetime import date, datetime, time, timedelta

import pytest
from playwright.sync_api import expect

from livefaces.media.images import encode_jpeg
from tests.support.scenes import ADA, render_scene, render_single_face
from tests.support.web_app import EMPTY_CAMERA_SCRIPTS, PORTRAIT_VIEWPORT, add_visits, click_button, run_web_app

pytestmark = pytest.mark.browser

DAY = date.today() - timedelta(2)
NOON = datetime.combine(DAY, time(12))


def add_unknown_visits(people, visit_count):
    """Add unnamed visits v0, v1, ... on `DAY`, one each hour from noon, and record that the camera ran for 2 hours."""
    add_visits(people, *[(None, "door", NOON + timedelta(hours=visit_index), 5) for visit_index in range(visit_count)])
    with people.history.begin_transaction() as database:
        start_time = NOON.timestamp()
        insert_statement = "INSERT INTO coverage (camera, start, end, trusted_time) VALUES ('door', ?, ?, 0)"
        database.execute(insert_statement, [start_time, start_time + 7200])
        database.executemany(
            "REPLACE INTO known_people VALUES (?, ?, NULL)", [("Ada", start_time), ("Ben", start_time)]
        )


def test_keyboard_review_with_undo_turns_unconfirmed_into_present_and_absent(page, gallery):
    review_progress_label = page.locator("#review-progress")
    attendance_day_card = page.locator("#attendance-days > li").last
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        add_unknown_visits(client.people, 3)
        client.people.history.execute_transaction("INSERT INTO guesses SELECT id, 'Ben' FROM visits")
        start_date = str(DAY - timedelta(20))
        page.goto(f"{client.link}&since={start_date}#attendance")
        expect(attendance_day_card.locator("tbody tr")).to_have_text(["AdaUnconfirmed", "BenUnconfirmed"])
        expect(attendance_day_card).to_contain_text("Cameras ran for 2 h 0 min")
        attendance_day_card.get_by_role("link", name="Review this day").click()

        expect(review_progress_label).to_have_text("3 visits to review. This is number 1.")
        expect(page.locator("#review-picture-note")).to_contain_text("set picture_days")
        expect(page.locator("#review-form .guess")).to_be_hidden()
        page.keyboard.press("ArrowRight")
        expect(page.locator("#review-caption")).to_contain_text("1:00")
        page.keyboard.type("Ben\n")
        expect(review_progress_label).to_have_text("2 visits to review. This is number 2.")
        expect(page.locator("#notification")).not_to_contain_text("picture")
        page.keyboard.press("Shift+Enter")
        expect(review_progress_label).to_have_text("1 visit to review. This is number 1.")
        page.keyboard.press("Control+z")
        expect(review_progress_label).to_have_text("2 visits to review. This is number 2.")
        page.keyboard.press("Control+z")
        expect(review_progress_label).to_have_text("3 visits to review. This is number 2.")
        page.keyboard.type("Ada\n")
        for remaining_visits_text in "2 visits", "1 visit":
            expect(review_progress_label).to_contain_text(remaining_visits_text)
            page.keyboard.press("Shift+Enter")
        expect(review_progress_label).to_contain_text("Nothing is left")

        page.get_by_role("link", name="Back to the sheet").click()
        expect(attendance_day_card.locator("tbody tr")).to_have_text(["Ada13:00:0013:00:055 s", "BenAbsent"])
        expect(page.locator("[name=since]")).to_have_value(start_date)


def test_review_shows_guess_beside_enrolled_face_and_does_not_promise_to_teach_unusable_face(page, gallery):
    page.set_viewport_size(PORTRAIT_VIEWPORT)
    with run_web_app(EMPTY_CAMERA_SCRIPTS, picture_days=7) as client:
        add_unknown_visits(client.people, 2)
        picture_rows = [("v0", encode_jpeg(render_single_face(ADA))), ("v1", encode_jpeg(render_scene()))]
        with client.people.history.begin_transaction() as database:
            database.executemany("INSERT INTO pictures VALUES (?, 1e12, ?)", picture_rows)
            database.execute("INSERT INTO guesses VALUES ('v0', 'Ada')")
        page.goto(f"{client.link}&review={DAY}#review")
        for selector in ".new-face", ".enrolled-face":
            expect(page.locator(f"#review-form {selector}")).not_to_have_js_property("naturalWidth", 0)
        expect(page.locator("#review-teaching")).to_contain_text("also teaches")
        expect(page.locator("#review-picture-note")).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") <= PORTRAIT_VIEWPORT["width"]
        click_button(page, "Yes")
        expect(page.locator("#review-teaching")).to_contain_text("teaches nothing")
        page.locator("#undo-change").click()
        expect(page.locator("#review-progress")).to_have_text("2 visits to review. This is number 1.")
        expect(page.locator("#review-undo")).to_be_disabled()


def test_grid_fits_phone_and_downloads_as_csv(page, gallery):
    page.set_viewport_size(PORTRAIT_VIEWPORT)
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        add_visits(
            client.people, *[("=Émile", "door", NOON - timedelta(days_earlier), 1800) for days_earlier in range(4)]
        )
        page.goto(f"{client.link}&until={DAY}#attendance")
        page.get_by_label("Layout").select_option("grid")
        page.locator("[name=attendee]").select_option("=Émile")  # a name with visits but no samples
        first_row_cells = page.locator("#attendance-grid tbody tr").first.locator("th, td")
        expect(first_row_cells).to_have_text(["=Émile", *["0.50"] * 4, "4", "2.00"])
        assert page.evaluate("document.documentElement.scrollWidth") <= PORTRAIT_VIEWPORT["width"]
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        assert "'=Émile,0.50,0.50,0.50,0.50,4,2.00" in download.value.path().read_text("utf-8")


def test_history_accepts_typed_date_and_lists_names_without_samples(page, gallery):
    with run_web_app(EMPTY_CAMERA_SCRIPTS) as client:
        add_visits(client.people, ("Dee", "door", NOON, 5))
        page.goto(client.link + "#history")
        expect(page.locator("[name=person] option")).to_have_text(["Everyone", "Ada", "Ben", "Dee", "Unknown"])
        expect(page.locator("#history-visits + p")).to_contain_text("Visits are kept for good")
        page.locator("[name=day]").focus()
        page.keyboard.type("12152026", delay=200)  # 200 ms lets a server response arrive between key presses
        expect(page.locator("#history-title")).to_contain_text("December 15, 2026")


def test_expired_days_are_reported_in_attendance_and_history(page, gallery):
    expired_day = DAY - timedelta(20)
    with run_web_app(EMPTY_CAMERA_SCRIPTS, history_days=7) as client:
        add_visits(client.people, ("Ada", "door", NOON - timedelta(20), 5), ("Ada", "door", NOON, 5))
        client.people.history.apply_retention()
        page.goto(f"{client.link}&since={expired_day}&day={expired_day}#attendance")
        expect(page.locator("#attendance-notice")).to_contain_text("history_days is 7")
        page.get_by_role("link", name="History").first.click()
        expect(page.locator("#history-notice")).to_contain_text("history_days is 7")
