"""Tests of visit history queries, and of the history's consistency with the gallery after a rename or removal."""

from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from livefaces import Config, LivefacesError, People
from livefaces.app.cli import build_parser
from livefaces.app.cli.visits import run_visits
from livefaces.visits import history as history_module
from livefaces.visits.days import SECONDS_PER_DAY, get_local_midnight
from tests.visits.helpers import YESTERDAY, list_visit_names, replace_visits


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(
    relative_visits=st.lists(st.tuples(st.sampled_from(["Ada", None]), st.integers(0, 9), st.integers(0, 5))),
    period_offset=st.integers(0, 9),
)
def test_period_query_returns_overlapping_visits_across_pages(history, monkeypatch, relative_visits, period_offset):
    monkeypatch.setattr(history_module, "PAGE_SIZE_ROWS", 2)
    base_time = SECONDS_PER_DAY
    visits = [
        (name, base_time + start_offset, base_time + start_offset + duration)
        for name, start_offset, duration in relative_visits
    ]
    replace_visits(history, *visits)
    period_start = base_time + period_offset
    period_end = period_start + 3
    period_filters = {"since": datetime.fromtimestamp(period_start), "until": datetime.fromtimestamp(period_end)}
    expected_visits = [(name, start, end) for name, start, end in visits if end >= period_start and start < period_end]
    expected_visits.sort(key=lambda visit: visit[1])
    expected_names = [name for name, _, _ in expected_visits]
    assert [(visit.name, visit.start, visit.end) for visit in history.visits(**period_filters)] == expected_visits
    assert list_visit_names(history, newest_first=True, **period_filters) == expected_names[::-1]
    assert list_visit_names(history, person="unknown", **period_filters) == [None] * expected_names.count(None)


def test_visits_command_applies_filters_and_rejects_unknown_values(history, capsys):
    def run_visits_command(*options):
        """Run `livefaces visits` with `options`, and return the stdout lines after the header line."""
        run_visits(build_parser().parse_args(["visits", *options]), Config())
        return capsys.readouterr().out.splitlines()[1:]

    midnight_timestamp = get_local_midnight(YESTERDAY).timestamp()
    replace_visits(
        history,
        ("Ada", midnight_timestamp - 99, midnight_timestamp - 9),
        ("Ada", midnight_timestamp + 60, midnight_timestamp + 125),
        ("=1+1", midnight_timestamp + 70, midnight_timestamp + 71),
    )
    (output_line,) = run_visits_command("--person", "ada", "--since", str(YESTERDAY))
    assert output_line.split() == [str(YESTERDAY), "00:01:00", "Ada", "0:01:05", "door", "v1"]
    assert f"{YESTERDAY},Ada,present,00:01:00,00:02:05,65,1" in run_visits_command("--daily", "--csv")
    assert run_visits_command("--csv")[-1].startswith("'=1+1,")
    for filter_option, expected_message in ("--person", "nobody called"), ("--camera", "the cameras are: door"):
        with pytest.raises(LivefacesError, match=expected_message):
            run_visits_command(filter_option, "Typo")


@pytest.mark.parametrize("next_operation", ["rename", "remove", "list"])
def test_interrupted_rename_is_completed_by_the_next_operation(gallery, monkeypatch, next_operation):
    people = People(gallery)
    replace_visits(people.history, ("Ada", 1, 2))
    with monkeypatch.context() as scoped_monkeypatch, pytest.raises(ZeroDivisionError):
        # Simulate a crash after Ada's gallery directory is renamed, but before the history is updated.
        scoped_monkeypatch.setattr(people.history, "record_rename", lambda *names: 1 / 0)
        people.rename("Ada", "Adele")
    assert list_visit_names(people.history) == ["Ada"]
    if next_operation == "rename":
        assert People(gallery).rename("ada", "Adele").message == "Ada is now Adele"
    elif next_operation == "remove":
        People(gallery).remove("Adele")
    else:
        people.history.validate_filters(None, None)
    assert list_visit_names(people.history) == ([] if next_operation == "remove" else ["Adele"])


def test_removal_discards_a_planned_merge_instead_of_reassigning_visits(gallery):
    people = People(gallery)
    replace_visits(people.history, ("Ada", 1, 2), ("Ben", 3, 4))
    # Simulate a crash after the merge is planned in the history, but before Ada's gallery directory is moved.
    people.history.plan_rename("Ada", "Ben")
    people.remove("Ada")
    assert list_visit_names(people.history) == ["Ben"]
