"""Expiry of old visits and pictures."""

import random
import time
from datetime import date, datetime, timedelta
from types import SimpleNamespace

import pytest

from livefaces import Config, History, attendance
from livefaces.app.cli import build_parser
from livefaces.app.cli.visits import run_visits
from livefaces.visits import retention
from livefaces.visits.database import execute_statements, load_sql
from livefaces.visits.days import SECONDS_PER_DAY, get_local_midnight
from tests.visits.helpers import (
    get_noon_timestamp,
    list_visit_names,
    read_history_files,
    replace_visits,
)


def test_old_visits_and_pictures_expire(history):
    now = time.time()
    replace_visits(
        history,
        ("Old", now - 32 * SECONDS_PER_DAY, now - 31 * SECONDS_PER_DAY),
        ("Ada", now - 31 * SECONDS_PER_DAY, now - 29 * SECONDS_PER_DAY),
        ("Ben", now, now),
    )
    with history.begin_transaction() as connection:
        connection.execute("INSERT INTO pictures VALUES ('v1', ?, ?)", (now - 1, b"portrait"))
    assert history.picture("v1") is None
    History(Config(history_days=30)).apply_retention()
    assert list_visit_names(history) == ["Ada", "Ben"]
    assert b"portrait" not in read_history_files(history)


def test_default_config_uses_the_last_stored_retention_period(history):
    History(Config(history_days=365)).apply_retention()
    visit_times = {f"{age_days} days": time.time() - age_days * SECONDS_PER_DAY for age_days in (400, 200, 9)}
    replace_visits(history, *[(name, visit_time, visit_time) for name, visit_time in visit_times.items()])
    for history_days, expected_visit_count in (0, 3), (None, 2), (10, 1):
        History(Config(history_days=history_days)).apply_retention()
        assert len(list_visit_names(history)) == expected_visit_count
    assert history.retention_days == 10


def test_nothing_expires_without_a_period_and_the_largest_period_lifts_a_stored_one(history):
    replace_visits(
        history, ("Ada", get_noon_timestamp(4000), get_noon_timestamp(4000)), ("Ben", time.time(), time.time())
    )
    history.apply_retention()
    assert list_visit_names(history) == ["Ada", "Ben"]
    assert (history.retention_days, history.get_expiry_notice(None)) == (None, None)
    for history_days, expected_retention_days in (5000, 5000), (36_500, None):
        History(Config(history_days=history_days)).apply_retention()
        assert history.retention_days == expected_retention_days


def test_expiry_cutoff_is_rounded_down_to_midnight_and_reported(history, capsys):
    now = time.time()
    cutoff_midnight = get_local_midnight(date.fromtimestamp(now - 30 * SECONDS_PER_DAY))
    cutoff_time = cutoff_midnight.timestamp()
    replace_visits(
        history, ("Ada", cutoff_time - 1, cutoff_time - 1), ("Ada", cutoff_time, cutoff_time), (None, now, now)
    )
    History(Config(history_days=30)).apply_retention()
    assert [(record.day, record.status) for record in attendance(history, person="Ada")] == [
        (cutoff_midnight.date(), "present")
    ]
    assert history.get_expiry_notice(cutoff_midnight.date()) is None
    run_visits(
        build_parser().parse_args(["visits", "--csv", "--since", str(cutoff_midnight.date() - timedelta(1))]), Config()
    )
    assert f"before {cutoff_midnight.date()} have expired" in capsys.readouterr().err


class SimulatedComputer:
    """A simulated computer whose system clock is wrong by `clock_error` seconds. Its history keeps visits 10 days."""

    def __init__(self, monkeypatch):
        self.real_time = time.time()
        self.clock_error = 0.0
        # The true Unix time of each visit, without `clock_error`, by visit id.
        self.visit_times = {}
        self.history = History(Config(history_days=10))
        fake_time_module = SimpleNamespace(time=lambda: self.real_time + self.clock_error)
        monkeypatch.setattr(retention, "time", fake_time_module)

    def record_visit(self):
        """Save a visit with a picture that expires after 5 days, then delete the expired visits and pictures."""
        visit_id = f"v{len(self.visit_times)}"
        self.visit_times[visit_id] = self.real_time
        system_clock_time = retention.time.time()
        with self.history.begin_transaction() as connection:
            sql_parameters = {
                "visit": visit_id,
                "start": system_clock_time,
                "end": system_clock_time,
                "source": "0",
                "camera": "door",
                "guess": None,
            }
            sql_parameters |= {"trusted_time": retention.advance_trusted_clock(connection).seconds}
            sql_parameters |= {"stranger": None, "is_motionless": False}
            sql_parameters |= {"jpeg": b"portrait", "expires": system_clock_time + 5 * SECONDS_PER_DAY}
            execute_statements(connection, load_sql("save_visit"), **sql_parameters)
        self.history.apply_retention()

    def list_deleted_ages(self, query):
        """Return the true age in days of each recorded visit whose id is missing from the SQL `query`'s result."""
        deleted_visit_ids = self.visit_times.keys() - {visit_id for (visit_id,) in self.history.fetch_rows(query)}
        return [(self.real_time - self.visit_times[visit_id]) / SECONDS_PER_DAY for visit_id in deleted_visit_ids]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_no_sequence_of_large_clock_errors_and_pauses_deletes_anything_early(gallery, monkeypatch, seed):
    rng = random.Random(seed)
    simulated_computer = SimulatedComputer(monkeypatch)
    for _ in range(40):
        if rng.random() < 0.3 or not simulated_computer.visit_times:
            clock_error_days = rng.choice(
                [0, 0, 15, -15, 31, 365, 3650, 2 - simulated_computer.real_time / SECONDS_PER_DAY]
            )
            simulated_computer.clock_error = clock_error_days * SECONDS_PER_DAY
        simulated_computer.record_visit()
        assert all(age_days >= 10 - 1e-6 for age_days in simulated_computer.list_deleted_ages("SELECT id FROM visits"))
        assert all(
            age_days >= 5 - 1e-6 for age_days in simulated_computer.list_deleted_ages("SELECT visit FROM pictures")
        )
        simulated_computer.real_time += rng.choice([0.01, 0.3, 1, 1, 8, 15]) * SECONDS_PER_DAY

    simulated_computer.clock_error = 0
    for _ in range(2):
        simulated_computer.record_visit()
        simulated_computer.real_time += 12 * SECONDS_PER_DAY
    assert (
        len(
            list(
                simulated_computer.history.visits(
                    until=datetime.fromtimestamp(simulated_computer.real_time - 23 * SECONDS_PER_DAY)
                )
            )
        )
        == 0
    )


@pytest.mark.parametrize("interval_days", [1, 7])
def test_computer_that_runs_only_briefly_deletes_on_time(gallery, monkeypatch, interval_days):
    simulated_computer = SimulatedComputer(monkeypatch)
    for _ in range(21 // interval_days + 1):
        simulated_computer.real_time += interval_days * SECONDS_PER_DAY
        simulated_computer.record_visit()
    oldest_visit_time = simulated_computer.history.fetch_value("SELECT min(end) FROM visits")
    assert simulated_computer.real_time - oldest_visit_time < 11 * SECONDS_PER_DAY
    assert simulated_computer.history.fetch_value("SELECT min(expires) FROM pictures") >= simulated_computer.real_time


def test_jump_after_a_pause_warns_once_and_only_the_expire_option_trusts_it(gallery, monkeypatch, caplog, capsys):
    simulated_computer = SimulatedComputer(monkeypatch)
    simulated_computer.record_visit()
    simulated_computer.real_time += 15 * SECONDS_PER_DAY
    simulated_computer.record_visit()
    simulated_computer.clock_error = 365 * SECONDS_PER_DAY
    simulated_computer.record_visit()
    simulated_computer.record_visit()
    assert len(list_visit_names(simulated_computer.history)) == 4
    (warning_message,) = caplog.messages
    assert "--expire" in warning_message
    run_visits(build_parser().parse_args(["visits", "--expire"]), Config())
    assert "Deleted 2 visits and 2 pictures" in capsys.readouterr().err


@pytest.mark.parametrize(("picture_days", "expected_picture_count"), [(None, 2), (30, 2), (3, 1), (0, 0)])
def test_lowering_picture_days_deletes_pictures(history, picture_days, expected_picture_count):
    replace_visits(
        history,
        ("Ada", get_noon_timestamp(5), get_noon_timestamp(5)),
        ("Ben", get_noon_timestamp(1), get_noon_timestamp(1)),
    )
    history.execute_transaction(
        "INSERT INTO pictures SELECT id, end + 864000, CAST('portrait' || id AS BLOB) FROM visits"
    )
    History(Config(picture_days=picture_days)).apply_retention()
    assert read_history_files(history).count(b"portrait") == expected_picture_count
