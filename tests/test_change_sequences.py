"""A stateful property test: random enrolments, corrections, undos, removals and restarts."""

import hashlib
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from livefaces import Config, HistoryLog, LivefacesError, People, Session
from livefaces.app.web.server import create_app
from livefaces.concurrency import SerialExecutor
from livefaces.errors import NotFoundError
from livefaces.visits import store
from tests.support.scenes import ADA, CY, STRANGER, render_frames, render_single_face

PERSONS = st.sampled_from([ADA, CY, STRANGER])
NAMES = st.sampled_from(["Ada", "Cy", "Dee"])
INDICES = st.integers(0, 20)


@cache
def render_visit_frames(person):
    image = render_single_face(person)
    return render_frames(lambda time: image, 1.2, 5)


class ChangeMachine(RuleBasedStateMachine):
    """A state machine that applies random gallery changes and undoes some, which must restore the previous state."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir="."))
        self.restart()
        self.people.enrol("Ada", [render_single_face(ADA, photo_index) for photo_index in range(3)], keep="all")

    def teardown(self):
        shutil.rmtree(self.root)

    def read_state(self):
        """Return the SHA-256 hashes of the sample files of each person or known stranger, and each visit's name."""
        sample_paths_by_person = self.people.gallery.list_samples() | self.people.strangers()
        sample_hashes_by_person = {
            person_name: sorted(hashlib.sha256(path.read_bytes()).digest() for path in sample_paths)
            for person_name, sample_paths in sample_paths_by_person.items()
        }
        return sample_hashes_by_person, {visit.id: visit.name for visit in self.people.history.visits()}

    def select_visit(self, index):
        visits = list(self.people.history.visits())
        return visits[index % len(visits)]

    def apply_change(self, make_change, is_undone):
        """Call `make_change`, check that it writes nothing before confirmation, and check its undo if `is_undone`."""
        initial_snapshot = self.read_state()
        initial_change_ids = {change.id for change in self.people.list_changes()}
        outcome = make_change()
        if outcome.question:
            assert self.read_state() == initial_snapshot
            outcome = self.people.answer(outcome.question.id)
        has_undone_earlier_changes = not initial_change_ids <= {change.id for change in self.people.list_changes()}
        if is_undone and outcome.change_id and not has_undone_earlier_changes:
            self.people.undo_change(outcome.change_id)
            assert self.read_state() == initial_snapshot
        return outcome

    @rule()
    def restart(self):
        store._stores.clear()
        self.people = People(self.root, Config(picture_days=1))
        self.client = create_app(Session(iter(()), self.people), self.people, "token").test_client()

    @rule(person=PERSONS)
    def visit(self, person):
        outputs = [self.people.visitors, HistoryLog(self.people.history)]
        Session(render_visit_frames(person), self.people, outputs).run()

    @rule(person=PERSONS, name=NAMES, photo_index=st.integers(3, 6), is_undone=st.booleans())
    def enrol(self, person, name, photo_index, is_undone):
        self.apply_change(lambda: self.people.enrol(name, render_single_face(person, photo_index)), is_undone)

    @precondition(lambda self: any(self.people.history.visits()))
    @rule(index=INDICES, name=NAMES | st.just("Unknown"), is_undone=st.booleans())
    def correct(self, index, name, is_undone):
        visit = self.select_visit(index)
        self.apply_change(lambda: self.people.correct(visit.id, name), is_undone)
        assert is_undone or self.people.history.visit(visit.id).label == name

    @precondition(lambda self: any(self.people.history.visits()))
    @rule(index=INDICES, is_undone=st.booleans())
    def deny(self, index, is_undone):
        visit = self.select_visit(index)
        self.apply_change(lambda: self.people.deny(visit.id), is_undone)
        assert is_undone or self.people.history.visit(visit.id).name is None

    @rule(old_name=NAMES, new_name=NAMES, is_undone=st.booleans())
    def rename(self, old_name, new_name, is_undone):
        with suppress(NotFoundError):
            self.apply_change(lambda: self.people.rename(old_name, new_name), is_undone)

    @precondition(lambda self: any(change.can_undo for change in self.people.list_changes()))
    @rule(index=INDICES)
    def undo(self, index):
        undoable_changes = [change for change in self.people.list_changes() if change.can_undo]
        change = undoable_changes[index % len(undoable_changes)]
        initial_snapshot = self.read_state()
        try:
            self.people.undo_change(change.id)
        except LivefacesError:  # the person's previous name has since been reused or merged
            assert change.kind in ("rename", "merge") and self.read_state() == initial_snapshot
        else:
            assert change.id not in [remaining_change.id for remaining_change in self.people.list_changes()]

    @rule(name=NAMES)
    def remove(self, name):
        with suppress(NotFoundError):
            self.people.remove(name)
            assert not list(self.people.history.visits(person=name))
            assert name not in [change.name for change in self.people.list_changes()]

    @invariant()
    def check_gallery_history_and_api_agree(self):
        def get_json(path):
            return self.client.get(f"/api/{path}?token=token&limit=1000").json

        _, names_by_visit_id = self.read_state()
        visit_store = self.people.history.store
        change_log = visit_store.refresh()
        sample_counts = {name: len(sample_paths) for name, sample_paths in self.people.gallery.list_samples().items()}
        assert {person["name"]: len(person["samples"]) for person in get_json("people")} == sample_counts
        assert {visit["id"]: visit["name"] for visit in get_json("history")["visits"]} == names_by_visit_id
        assert [change["id"] for change in get_json("changes")] == [change.id for change in self.people.list_changes()]
        for visit_id, name in names_by_visit_id.items():
            assert change_log.resolve_visit_name(visit_id, visit_store.get_match(visit_id)) == name
            assert name is None or name in sample_counts or change_log.get_labels(visit_id)
        for visitor in self.people.visitors.recent():
            assert {names_by_visit_id[visit_id] for visit_id in visitor.visits} == {visitor.name}


@pytest.mark.slow
def test_random_change_sequences_keep_gallery_history_and_api_consistent(monkeypatch):
    monkeypatch.setattr(SerialExecutor, "enqueue_job", lambda executor, job: job())
    hypothesis_settings = settings(max_examples=15, stateful_step_count=20, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(ChangeMachine, settings=hypothesis_settings)
