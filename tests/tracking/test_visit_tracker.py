"""Tests of grouping face tracks into visits (periods of a person's presence), and of the CSV visit log."""

import csv
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livefaces import Box, Face, Match, draw_faces
from livefaces.errors import UsageError
from livefaces.gallery.storage import Gallery
from livefaces.outputs.csv_writer import VisitLog
from livefaces.outputs.jsonl_writer import serialize_face
from livefaces.outputs.serialization import serialize_visit_event
from livefaces.recognition.similarity import REID_THRESHOLD
from livefaces.tracking.identity import Observation
from livefaces.tracking.visit import Origin, Visit, VisitEvent
from livefaces.tracking.visit_tracker import VisitTracker
from livefaces.visits.changes import Change
from livefaces.visits.store import VisitStore


def create_face(track_id, name):
    return Face(Box(0, 0, 9, 9), Match(name, 0.5, 0.1, None if name else "distance"), track_id)


def create_faces(names_by_track):
    return [create_face(track_id, name) for track_id, name in names_by_track.items()]


def create_observation(time, identity, head_descriptor=None):
    """Return an observation of `identity`, which is an embedding or the index of one of three orthogonal embeddings."""
    embedding = np.eye(3)[identity] if isinstance(identity, int) else identity
    if head_descriptor is None:
        head_descriptor = embedding
    return Observation(time, None, None, SimpleNamespace(tracking_embedding=embedding), head_descriptor)


def create_similar_embedding(threshold_fraction):
    """Return a unit vector whose cosine similarity to (1, 0, 0) is `threshold_fraction` times `REID_THRESHOLD`."""
    similarity = threshold_fraction * REID_THRESHOLD
    return np.array([similarity, np.sqrt(1 - similarity**2), 0])


def collect_events(frames, max_gap_seconds=3):
    """Return the visit events for `frames`, which holds one {track ID: name} for each second."""
    visit_tracker = VisitTracker(max_gap_seconds, Origin("0"))
    visit_events = []
    for frame_time, names_by_track in enumerate(frames):
        visit_events += visit_tracker.update_visits(frame_time, create_faces(names_by_track))
    return visit_events + visit_tracker.close_all_visits()


def collect_visits(frames):
    """Return the (name, start, end) of each visit in `frames`, which holds one {track ID: name} for each second."""
    visits = [event.visit for event in collect_events(frames) if event.kind == "leave"]
    return [(visit.name, visit.start, visit.end) for visit in visits]


def collect_unknown_visits(*tracks, head_descriptor=None):
    """Return the (start, end) in seconds of each visit produced by `tracks` of Unknown faces at 10 frames/s.

    Each track is (first frame index, last frame index, identity, box x).
    """
    visit_tracker = VisitTracker(3, Origin("0"))
    visit_events = []
    for frame_index in range(200):
        frame_time = frame_index / 10
        faces = []
        observation_by_track = {}
        for track_id, (first_frame_index, last_frame_index, identity, box_x) in enumerate(tracks):
            if first_frame_index <= frame_index <= last_frame_index:
                faces.append(replace(create_face(track_id, None), box=Box(box_x, 0, 9, 9)))
                observation_by_track[track_id] = create_observation(frame_time, identity, head_descriptor)
        visit_events += visit_tracker.update_visits(frame_time, faces, [], observation_by_track)
    return [(event.visit.start, event.visit.end) for event in visit_events if event.kind == "leave"]


def collect_visit_snapshots(match_overrides, enrolled_names=("Ada", "Ben")):
    """Feed one face track to a `VisitTracker` at 10 frames per second, and return its `Visit` after each frame.

    `match_overrides` holds, for each frame, the fields to replace in the match of an Unknown face.
    """
    visit_tracker = VisitTracker(3, Origin("0"))
    unknown_face = create_face(1, None)
    visit_snapshots = []
    for frame_index, match_fields in enumerate(match_overrides):
        face = replace(unknown_face, match=replace(unknown_face.match, **match_fields))
        visit_tracker.update_visits(frame_index / 10, [face], enrolled_names)
        visit_snapshots.append(visit_tracker.get_visits_by_track([face])[1])
    return visit_snapshots


def test_short_gap_is_bridged_and_long_gap_ends_visit():
    assert collect_visits([{1: "Ada"}, {}, {}, {2: "Ada"}, *[{}] * 5, {3: "Ada"}]) == [("Ada", 0, 3), ("Ada", 9, 9)]


def test_visit_includes_time_before_face_was_named():
    assert collect_visits([*[{1: None}] * 4, {1: "Ada"}, {1: None}, {1: "Ada"}]) == [("Ada", 0, 6)]


def test_each_unknown_track_is_a_visit_unless_too_short():
    assert collect_visits([{1: None, 2: None}, {1: None, 2: None, 3: None}]) == [(None, 0, 1), (None, 0, 1)]


@settings(max_examples=500)
@given(
    st.lists(st.dictionaries(st.integers(1, 3), st.sampled_from([None, "Ada", "Ben"]), min_size=1), max_size=25),
    st.lists(st.integers(0, 1), min_size=4, max_size=4),
    st.sampled_from([0.25, 1]),
    st.integers(0, 3),
)
def test_every_visit_arrives_once_and_then_leaves_once(frames, identity_by_track, frame_interval, max_gap_seconds):
    """Tracks with the same `identity_by_track` value have equal embeddings, so their Unknown visits merge."""
    visit_tracker = VisitTracker(max_gap_seconds, Origin("0"))
    visit_events = []
    for frame_index, names_by_track in enumerate(frames):
        time = frame_index * frame_interval
        observation_by_track = {
            track_id: create_observation(time, identity_by_track[track_id]) for track_id in names_by_track
        }
        visit_events += visit_tracker.update_visits(time, create_faces(names_by_track), None, observation_by_track)
    event_kinds_by_visit = {}
    for event in visit_events + visit_tracker.close_all_visits():
        event_kinds_by_visit.setdefault(event.visit.number, []).append(event.kind)
    assert all(
        event_kinds in (["arrive", "leave"], ["arrive", "named", "leave"])
        for event_kinds in event_kinds_by_visit.values()
    )


def test_two_tracks_of_one_unknown_visit_join_the_named_visit():
    visit_tracker = VisitTracker(3, Origin("0"))
    visit_tracker.update_visits(0, [create_face(1, "Ada")])
    observation_by_track = {2: create_observation(1, 0), 3: create_observation(1, 0)}
    visit_tracker.update_visits(1, [create_face(2, None), create_face(3, None)], None, observation_by_track)
    visit_tracker.update_visits(1.5, [create_face(2, "Ada"), create_face(3, "Ada")])
    visits = [event.visit for event in visit_tracker.close_all_visits()]
    assert [(visit.name, visit.start, visit.end) for visit in visits] == [("Ada", 0, 1.5)]


def test_reidentified_unknown_tracks_merge_and_short_takeover_is_discarded():
    assert collect_unknown_visits((0, 30, 0, 0), (31, 38, 1, 0), (45, 90, 0, 50)) == [(0, 9)]
    assert collect_unknown_visits((0, 30, 0, 0), (31, 60, 1, 0)) == [(0, 3), (3.1, 6)]
    assert collect_unknown_visits((0, 30, 0, 0), (31, 38, 1, 50)) == [(0, 3), (3.1, 3.8)]


def test_concurrent_faces_merge_only_above_reflection_threshold():
    assert collect_unknown_visits((0, 30, 0, 0), (20, 60, create_similar_embedding(1.1), 50)) == [(0, 3), (2, 6)]
    assert collect_unknown_visits((0, 30, 0, 0), (20, 60, create_similar_embedding(1.5), 50)) == [(0, 6)]


@pytest.mark.parametrize(("threshold_fraction", "is_separate_visit"), [(0, True), (0.85, True), (0.95, False)])
def test_brief_takeover_is_a_visit_unless_similarity_is_near_reid_threshold(threshold_fraction, is_separate_visit):
    replacement_face_track = (31, 46, create_similar_embedding(threshold_fraction), 0)
    visits = collect_unknown_visits((0, 30, 0, 0), replacement_face_track, (47, 90, 0, 0))
    assert visits == ([(3.1, 4.6), (0, 9)] if is_separate_visit else [(0, 9)])


def test_head_similarity_compensates_for_face_similarity_only_at_same_position():
    def collect_visits_with_same_head(threshold_fraction, x):
        second_track = (31, 90, create_similar_embedding(threshold_fraction), x)
        return collect_unknown_visits((0, 30, 0, 0), second_track, head_descriptor=np.ones(1))

    assert collect_visits_with_same_head(0.8, x=0) == [(0, 9)]
    assert collect_visits_with_same_head(0.8, x=50) == [(0, 3), (3.1, 9)]
    assert collect_visits_with_same_head(0.3, x=0) == [(0, 3), (3.1, 9)]


def test_stationary_person_does_not_arrive_again_after_track_break():
    visit_tracker = VisitTracker(5, Origin("0"))
    visit_tracker.update_visits(0, [create_face(1, None)], [], {1: create_observation(0, 0)})
    visit_tracker.update_visits(2, [create_face(1, None)])
    stationary_face = replace(create_face(2, None), has_moved=False)
    visit_tracker.update_visits(2.1, [stationary_face], [], {2: create_observation(2.1, 0)})
    assert visit_tracker.update_visits(5, [create_face(2, None)]) == []
    assert [(visit.start, visit.end) for visit in visit_tracker.open_visits] == [(0, 5)]


def test_separate_fragments_do_not_merge_into_a_visit():
    tracks = [(0, 30, 0, 0), (31, 33, 1, 0), (34, 55, 0, 0), (56, 59, 1, 0), (60, 90, 0, 0)]
    assert collect_unknown_visits(*tracks) == [(0, 9)]


def test_guess_is_debounced_and_cleared_when_named_or_not_enrolled():
    ada_guess_fields = {"guess": "Ada"}
    ben_guess_fields = {"guess": "Ben"}
    alternating_guesses = [{}, ben_guess_fields, ada_guess_fields] * 20
    accepted_ben_fields = {"nearest": "Ben", "rejected": None}
    visit_snapshots = collect_visit_snapshots(
        [
            ben_guess_fields,
            *[ada_guess_fields] * 12,
            *alternating_guesses,
            *[ben_guess_fields] * 35,
            accepted_ben_fields,
        ]
    )
    assert [guess for guess, _ in groupby(visit.guess for visit in visit_snapshots)] == [None, "Ada", "Ben", None]
    assert collect_visit_snapshots([ada_guess_fields] * 12, enrolled_names=["Ben"])[-1].guess is None


def test_known_stranger_flag_persists_and_suppresses_guess():
    ada_guess_fields = {"guess": "Ada"}
    known_stranger_fields = {"is_known_stranger": True}
    final_visit = collect_visit_snapshots(
        [*[ada_guess_fields] * 12, *[known_stranger_fields] * 5, *[ada_guess_fields] * 50]
    )[-1]
    assert (final_visit.is_known_stranger, final_visit.guess) == (True, None)
    assert not collect_visit_snapshots([known_stranger_fields, *[{}] * 5])[-1].is_known_stranger


def test_guess_is_omitted_from_labels_events_and_log():
    visit = collect_visit_snapshots([{"guess": "Ada"}] * 12)[-1]
    assert visit.guess == "Ada"
    event = VisitEvent("leave", visit)
    with VisitLog("v.csv") as visit_log:
        visit_log.on_visit(event)
    annotated_images = []
    for guess in "Ada", None:
        face = Face(Box(20, 40, 50, 50), Match("Ben", 0.9, 0.1, "distance", guess), 1)
        image = np.zeros((120, 160, 3), np.uint8)
        draw_faces(image, [face])
        annotated_images.append(image)
        serialized_outputs = [
            event.message,
            serialize_visit_event(event),
            Path("v.csv").read_text(),
            serialize_face(face),
        ]
        assert "Ada" not in str(serialized_outputs)
    assert np.array_equal(*annotated_images)


@pytest.mark.parametrize(("identity", "expected_names"), [(0, ["Adele"]), (1, ["Ada", "Adele"])])
def test_person_renamed_while_absent_keeps_visit_if_reidentified(identity, expected_names):
    visit_tracker = VisitTracker(3, Origin("0"))
    visit_tracker.update_visits(0, [create_face(1, "Ada")], ["Ada"], {1: create_observation(0, 0)})
    for time, name in (2, None), (2.2, "Adele"):
        visit_tracker.update_visits(time, [create_face(2, name)], ["Adele"], {2: create_observation(time, identity)})
    assert [visit.name for visit in visit_tracker.open_visits] == expected_names


def test_appended_log_has_one_bom_and_escapes_spreadsheet_formulas():
    visit_origin = Origin("0", datetime(2030, 1, 1, tzinfo=UTC))
    csv_path = Path("v.csv")
    for name in "李明", '=HYPERLINK("x"), y':
        with VisitLog(csv_path, append=True) as visit_log:
            visit_log.write_visits([Visit(1, name, 1, 3.5, visit_origin)])
    assert csv_path.read_bytes().count(b"\xef\xbb\xbf") == 1
    first_row, second_row = csv.DictReader(csv_path.read_text("utf-8-sig").splitlines())
    assert (first_row["name"], second_row["name"], first_row["duration"]) == ("李明", '\'=HYPERLINK("x"), y', "2.5")
    assert datetime.fromisoformat(first_row["start"]) == datetime(2030, 1, 1, 0, 0, 1, tzinfo=UTC)


def test_existing_file_that_is_not_a_visit_log_is_rejected():
    Path("v.csv").write_text("precious")
    with pytest.raises(UsageError, match="not a visit log"), VisitLog("v.csv"):
        pass


def test_log_without_camera_column_keeps_its_columns():
    Path("v.csv").write_text("name,start,end,duration,source\nBen,1,2,1,0", "utf-8-sig")
    with VisitLog("v.csv") as visit_log:
        visit_log.write_visits([Visit(1, "Ada", 3, 5, Origin("0", camera="door"))])
    assert Path("v.csv").read_text("utf-8-sig").splitlines()[1:] == ["Ben,1,2,1,0", "Ada,3,5,2,0"]


def test_named_event_is_emitted_when_unknown_visit_is_recognised():
    visit_events = collect_events([*[{1: None}] * 4, *[{1: "Ada"}] * 3])
    event_summaries = [(event.kind, event.visit.name, event.visit.end) for event in visit_events]
    assert event_summaries == [("arrive", None, 2), ("named", "Ada", 4), ("leave", "Ada", 6)]


def test_renamed_person_keeps_visit_and_different_person_starts_new_visit():
    visit_tracker = VisitTracker(3, Origin("0"))
    (arrival_event,) = visit_tracker.update_visits(0, [create_face(1, "Ada")], ["Ada", "Ben"])
    assert visit_tracker.update_visits(1, [create_face(1, "Adele")], ["Adele", "Ben"]) == []
    assert [(visit.id, visit.name) for visit in visit_tracker.open_visits] == [(arrival_event.visit.id, "Adele")]
    visit_tracker.update_visits(2, [create_face(1, "Ben")], ["Adele", "Ben"])
    assert [visit.name for visit in visit_tracker.open_visits] == ["Adele", "Ben"]


@pytest.mark.parametrize(("recognised_name", "corrected_name"), [(None, "Cy"), ("Ada", None), ("Ada", "Ben")])
def test_correction_persists_until_model_is_retrained(recognised_name, corrected_name):
    visit_tracker = VisitTracker(1, Origin("0"))
    visit_store = visit_tracker.name_store = VisitStore(Gallery(Path("gallery")))
    for time in range(12):
        is_retrained = time >= 8
        face = create_face(1, corrected_name if is_retrained else recognised_name)
        enrolled_names = ["Ada", "Ben", "Cy"] if is_retrained else ["Ada", "Ben"]
        visit_tracker.update_visits(time, [face], enrolled_names)
        if time == 3:
            denied_names = (recognised_name,) if recognised_name else ()
            name_correction = Change(
                "correction", corrected_name, denied_names, visit_ids=(visit_tracker.open_visits[0].id,)
            )
            visit_store.log = visit_store.log.append_change(name_correction)
    visits = [event.visit for event in visit_tracker.close_all_visits()]
    assert [(visit.name, visit.start, visit.end) for visit in visits] == [(corrected_name, 0, 11)]
