"""Tests of the attendance sheet, which lists who was present or absent on each day."""

import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from livefaces import Config, LivefacesError, People, attendance
from livefaces.app.cli import build_parser
from livefaces.app.cli.visits import run_visits
from livefaces.visits.attendance import build_sheet
from livefaces.visits.days import SECONDS_PER_DAY, get_local_midnight
from tests.support.scenes import CY, render_single_face
from tests.visits.helpers import (
    TODAY,
    YESTERDAY,
    get_noon_timestamp,
    insert_known_people,
    list_attendance,
    replace_visits,
)


def test_attendance_merges_overlapping_cameras_splits_at_midnight_and_lists_absences(history):
    midnight_timestamp = get_local_midnight(TODAY).timestamp()
    noon_timestamp = midnight_timestamp - SECONDS_PER_DAY / 2
    replace_visits(
        history,
        ("Ada", noon_timestamp, noon_timestamp + 100),
        ("Ada", noon_timestamp + 50, noon_timestamp + 120, "hall"),
        (None, noon_timestamp, noon_timestamp + 9),
        ("Ben", midnight_timestamp - 10, midnight_timestamp + 5),
    )
    insert_known_people(history, get_noon_timestamp(99), "Ada")
    attendance_records = attendance(history, since=date.min)
    assert [(record.day, record.name, record.first_seen, record.present) for record in attendance_records] == [
        (YESTERDAY, "Ada", noon_timestamp, 120),
        (YESTERDAY, "Ben", midnight_timestamp - 10, 10),
        (YESTERDAY, "Unknown", noon_timestamp, 9),
        (TODAY, "Ada", None, 0),
        (TODAY, "Ben", midnight_timestamp, 5),
    ]


def test_attendance_omits_unmonitored_days_and_lists_unknown_visits(history):
    midnight_timestamp = get_local_midnight(TODAY).timestamp()
    three_days_ago = TODAY - timedelta(days=3)
    replace_visits(
        history,
        ("Ada", 5 * SECONDS_PER_DAY, 5 * SECONDS_PER_DAY + 1),
        (None, get_noon_timestamp(3), get_noon_timestamp(3) + 5),
        ("Ben", midnight_timestamp - 10, midnight_timestamp),
    )
    insert_known_people(history, get_noon_timestamp(99), "Ada")
    assert list_attendance(history)[1:] == [
        (3, "Ada", "unconfirmed"),
        (3, "Unknown", "unresolved"),
        (1, "Ada", "absent"),
        (1, "Ben", "present"),
    ]
    assert list_attendance(history, person="unknown") == [(3, "Unknown", "unresolved")]
    assert len(list_attendance(history, since=three_days_ago, until=TODAY - timedelta(days=2))) == 2
    assert [record.row["last_seen"] for record in attendance(history, person="Ben", until=date.max)] == ["23:59:59"]
    with pytest.raises(LivefacesError, match="after its end"):
        list_attendance(history, since=TODAY, until=date.min)


def list_statuses(history, **filters):
    return {record.name: record.status for record in attendance(history, **filters)}


def test_absence_requires_a_review_and_an_undo_withdraws_it(history):
    people = People("gallery")
    noon_timestamp = get_noon_timestamp(1)
    replace_visits(
        history, ("Ada", noon_timestamp, noon_timestamp + 5), (None, noon_timestamp + 9, noon_timestamp + 20, "hall")
    )
    insert_known_people(history, noon_timestamp - 9, "Ada", "Ben")
    unreviewed_statuses = {"Ada": "present", "Ben": "unconfirmed", "Unknown": "unresolved"}
    assert list_statuses(history) == unreviewed_statuses
    assert list_statuses(history, person="ben") == {"Ben": "unconfirmed"}
    assert list_statuses(history, camera="door") == {"Ada": "present", "Ben": "absent"}

    people.mark_visitor("v1")
    assert list_statuses(history) == {"Ada": "present", "Ben": "absent"}
    people.undo_change()
    assert list_statuses(history) == unreviewed_statuses
    people.correct("v1", "Ben")
    assert list_statuses(history) == {"Ada": "present", "Ben": "present"}
    # The visit has no stored picture, so denying that it was Ada leaves the visitor unidentified.
    people.deny("v0", "Ada")
    assert list_statuses(history) == {"Ada": "unconfirmed", "Ben": "present", "Unknown": "unresolved"}


def test_no_absence_on_a_day_with_an_implausible_clock(history):
    replace_visits(history, ("Ada", 5 * SECONDS_PER_DAY, 5 * SECONDS_PER_DAY + 1))
    insert_known_people(history, 0, "Ada", "Ben")
    assert list_statuses(history) == {"Ada": "present"}


def test_merge_keeps_the_targets_known_time_and_its_undo_restores_the_sources(history):
    people = People("gallery")
    insert_known_people(history, get_noon_timestamp(9), "Ada")
    insert_known_people(history, get_noon_timestamp(2), "Ben")
    enrolment_times = history.load_known_times()
    people.answer(people.merge("Ada", "Ben").question.id)
    assert history.load_known_times() == {"Ben": enrolment_times["Ben"]}
    people.undo_change()
    assert history.load_known_times() == enrolment_times


def test_new_person_inherits_nothing_from_an_interrupted_rename(history, monkeypatch):
    people = People("gallery")
    noon_timestamp = get_noon_timestamp(1)
    replace_visits(history, ("Ada", noon_timestamp, noon_timestamp + 5))
    insert_known_people(history, noon_timestamp - 9, "Ada")
    with monkeypatch.context() as scoped_monkeypatch, pytest.raises(ZeroDivisionError):
        scoped_monkeypatch.setattr(people.history, "record_rename", lambda change: 1 / 0)
        people.rename("Ada", "Zoe")
    assert People("gallery").enrol("Ada", render_single_face(CY)).added
    assert list_statuses(history) == {"Zoe": "present"}


def test_command_prints_the_grid_the_camera_time_and_the_reviews(history, capsys):
    def run_visits_command(*options):
        run_visits(build_parser().parse_args(["visits", *options]), Config())
        return capsys.readouterr()

    first_noon_time, second_noon_time = get_noon_timestamp(2), get_noon_timestamp(1)
    replace_visits(
        history,
        ("Ada", first_noon_time, first_noon_time + 1800),
        ("Ada", second_noon_time, second_noon_time + 3600),
        (None, second_noon_time, second_noon_time + 5),
    )
    insert_known_people(history, first_noon_time, "Ada", "Ben")
    history.execute_transaction(
        """INSERT INTO coverage VALUES ('a', 'door', :noon, :noon + 3600, 0),
        ('b', 'hall', :noon + 1800, :noon + 7200, 0);
        INSERT INTO guesses VALUES ('v2', 'Ben')""",
        noon=second_noon_time,
    )
    assert run_visits_command("--grid", "--csv").out.removeprefix("\ufeff").splitlines() == [
        f"Name,{YESTERDAY - timedelta(days=1)},{YESTERDAY},Days present,Hours",
        "Ada,0.50,1.00,2,1.50",
        "Ben,absent,unconfirmed,0,0.00",
        "Total,0.50,1.00,2,1.50",
        "Cameras ran,,2.00,,",
        "To review,0,1,,",
    ]
    sheet_output = run_visits_command("--daily")
    assert sheet_output.out.splitlines()[-1].split() == [str(YESTERDAY), "2:00:00", "1"]
    assert "--review" in sheet_output.err
    review_output = run_visits_command("--review")
    assert [line.split()[2:] for line in review_output.out.splitlines()[1:]] == [["Unknown", "0:00:05", "door", "v2"]]
    assert review_output.err.count("picture_days") == 1
    with pytest.raises(LivefacesError, match="omit"):
        run_visits_command("--review", "--daily")


# Daylight saving in Santiago skips midnight on 2026-09-06, and Kathmandu's UTC offset is not a whole hour.
@pytest.mark.parametrize("zone_name", ["UTC", "Australia/Sydney", "America/Santiago", "Asia/Kathmandu"])
def test_sheet_agrees_with_a_reference_model_in_any_time_zone(history, set_time_zone, zone_name):
    def to_day(unix_time):
        return datetime.fromtimestamp(unix_time, ZoneInfo(zone_name)).date()

    set_time_zone(zone_name)
    rng = random.Random(zone_name)
    base_time = datetime(2026, 9, 3, tzinfo=UTC).timestamp()
    for _ in range(10):
        expiry_cutoff_time, *enrolment_times = (base_time + rng.uniform(-2, 3) * SECONDS_PER_DAY for _ in range(3))
        start_times = [base_time + rng.uniform(0, 6) * SECONDS_PER_DAY for _ in range(8)]
        visits = [(rng.choice(["Ada", "Ben", None]), start, start + rng.uniform(1, 40_000)) for start in start_times]
        replace_visits(history, *visits)
        history.execute_transaction("DELETE FROM expiry; INSERT INTO expiry VALUES (:time)", time=expiry_cutoff_time)
        expected_statuses = {}
        for name, enrolment_time in zip(["Ada", "Ben"], enrolment_times, strict=True):
            insert_known_people(history, enrolment_time, name)
            for day in {to_day(time) for _, *start_and_end_times in visits for time in start_and_end_times}:
                day_visits = [visit for visit in visits if to_day(visit[1]) <= day <= to_day(visit[2])]
                seen_names = {seen_name for seen_name, _, _ in day_visits}
                was_enrolled_on_day = to_day(enrolment_time) <= day and any(
                    end >= enrolment_time for _, _, end in day_visits
                )
                if name in seen_names:
                    expected_statuses[day, name] = "present"
                elif was_enrolled_on_day and day > to_day(expiry_cutoff_time):
                    expected_statuses[day, name] = "unconfirmed" if None in seen_names else "absent"

        attendance_sheet = build_sheet(history)
        attendance_records = [record for record in attendance_sheet.records if record.name != "Unknown"]
        assert {(record.day, record.name): record.status for record in attendance_records} == expected_statuses
        assert build_sheet(history, person="Ben").records == [
            record for record in attendance_records if record.name == "Ben"
        ]
        day = rng.choice(attendance_sheet.days).day
        day_records = [record for record in attendance_sheet.records if record.day == day]
        assert build_sheet(history, since=day, until=day).records == day_records
