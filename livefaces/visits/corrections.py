"""User corrections of a visit's name: "this is NAME", "this is not NAME", and accepting or declining a guess."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from livefaces.enrolment.confirmation import Plan
from livefaces.enrolment.edit import Cancellation, Edit, ReportEntry
from livefaces.enrolment.enroller import EFFECT_WARNING, Enroller, Enrolment
from livefaces.enrolment.files import extract_photo_sample
from livefaces.enrolment.outcome import Keep, Outcome, SampleSet, ValidationWarning
from livefaces.enrolment.sample import Sample, get_sample_features, select_diverse_samples
from livefaces.enrolment.validation import format_warnings, identify_samples, list_matching_names
from livefaces.errors import LivefacesError, NotFoundError, SourceError
from livefaces.gallery.storage import SampleOwner, get_sample_digest
from livefaces.recognition.recogniser import Recogniser
from livefaces.recognition.similarity import is_same_identity
from livefaces.types import UNKNOWN
from livefaces.visits.changes import BASELINE_GROUP, Change, ChangeLog
from livefaces.visits.editor import ChangeEditor
from livefaces.visits.history import History, is_unknown
from livefaces.visits.visitors import Visitors

MAX_TAUGHT_SAMPLES = 12  # Maximum number of face samples that one correction adds to the gallery.
# Fraction of a person's samples that may stop being recognised after a known stranger (a face saved as nobody enrolled)
# is added. Above this fraction, the user is warned.
MAX_LOST_FRACTION = 0.2
CONFIRMATIONS_BEFORE_TIP = 5
NO_FACE_NOTE = (
    "No usable picture of that visit is kept, so this taught nothing. A face can be learnt for an hour while "
    "`watch` or `serve` goes on, from its window or page; the setting picture_days keeps pictures for longer"
)
DEEP_MODEL_TIP = (
    "Confirming people often? The setting `features: deep` knows faces better in other light; the manual says how"
)


@dataclass(frozen=True)
class _CorrectionTarget:
    """The target of a correction: one visit, or all the visits of one visitor."""

    visit_ids: Sequence[str]
    name: str | None
    guess: str | None
    sample_sets: Sequence[SampleSet]  # One set of face samples, or empty if no usable picture of the face is available.
    # Paths of the gallery samples that an earlier correction of the visit saved, with their current owners.
    taught_samples: Mapping[Path, SampleOwner]
    label_changes: Sequence[Change]  # The earlier changes in which the user labelled the visit.


class Corrections:
    """Plans corrections of visit names. A `visit` parameter is a visit id (str) or a visitor id (int)."""

    def __init__(self, enroller: Enroller, editor: ChangeEditor, history: History, visitors: Visitors) -> None:
        self._enroller = enroller
        self._editor = editor
        self._history = history
        self._visitors = visitors
        self._store = history.store
        self._trainer = enroller.trainer
        self._gallery = enroller.trainer.gallery

    def plan_correction(self, visit: str | int, name: str, confirm_moves: bool) -> Plan:
        correction_target = self._load_correction_target(visit)
        if is_unknown(name):
            return self._build_unknown_plan(correction_target, confirm_moves)
        return self._enroller.plan_enrolment(
            replace(_build_enrolment(correction_target, name), confirm_moves=confirm_moves)
        )

    def plan_confirmation(self, visit: str | int, name: str) -> Plan:
        correction_target = self._load_correction_target(visit)
        name = self._gallery.require_person(name)
        # The visit may have been named while the user was being asked to confirm the guess.
        if name != (correction_target.name or correction_target.guess):
            raise LivefacesError(f"{name} is no longer the guess for that visit; nothing was changed")
        enrolment = _build_enrolment(correction_target, name)
        return self._enroller.plan_enrolment(
            replace(
                enrolment,
                edit=replace(enrolment.edit, kind="confirmation"),
                are_faces_confirmed=True,
                on_saved=lambda outcome: self._add_deep_model_tip(enrolment.on_saved(outcome)),
            )
        )

    def name_report_entry(
        self,
        entry: ReportEntry,
        name: str,
        taught_samples: Mapping[Path, SampleOwner],
        read_samples: Callable[[], SampleSet],
        on_saved: Callable[[str, Sequence[bytes]], None],
    ) -> Outcome:
        """Enrol the unknown face `entry` of a report as `name`.

        The samples come from `read_samples`. If the entry was named before, its `taught_samples` are moved instead.
        """
        samples = self._decode_samples(map(Path.read_bytes, taught_samples))
        sample_set = SampleSet("the pictures of that stranger", samples) if samples else read_samples()

        def notify_report(outcome: Outcome) -> Outcome:
            on_saved(outcome.name, [sample.jpeg for sample in sample_set.samples])
            return outcome

        previous_names = sorted({owner.name for owner in taught_samples.values()})
        edit = Edit("report", None, moved_samples=taught_samples, previous_names=previous_names, report=entry)
        return self._enroller.enrol(Enrolment(name, [sample_set], edit=edit, on_saved=notify_report))

    def plan_denial(self, visit: str | int, name: str | None, confirm_moves: bool, undo_causes: bool = False) -> Plan:
        """Plan the correction "this visit is not `name`".

        With `undo_causes`, also undo the changes that added the samples which matched the visit.
        """
        correction_target = self._load_correction_target(visit)
        if name is not None and self._gallery.resolve_name(name) != correction_target.name:
            raise LivefacesError(f"that visit is not named {name}; nothing was changed")
        change_log = self._store.log
        causing_change_ids = self._find_causing_change_ids(correction_target, change_log)
        change_ids_to_undo = [
            label.id for label in correction_target.label_changes if correction_target.name
        ] + causing_change_ids * undo_causes
        withdrawn_samples = self._find_samples(change_log, change_log.find_dependents(change_ids_to_undo))
        sample_sets = correction_target.sample_sets
        recogniser = (
            self._trainer.train_without(withdrawn_samples) if withdrawn_samples else self._trainer.refresh_recogniser()
        )
        if (
            withdrawn_samples
            and sample_sets
            and identify_samples(sample_sets[0].samples, recogniser) != correction_target.name
        ):
            # Without the withdrawn samples the face no longer gets the denied name, so it need not be saved as a known
            # stranger (a face that is always labelled Unknown).
            sample_sets = []
        edit = self._build_unknown_edit(correction_target, change_ids_to_undo)
        plan = self._build_known_stranger_plan(
            edit, sample_sets, recogniser, withdrawn_samples, has_face=bool(correction_target.sample_sets)
        )

        warnings = list(plan.warnings)
        if (
            causing_change_ids
            and not undo_causes
            and (warnings or self._has_other_samples(correction_target, change_log, causing_change_ids))
        ):
            warnings.append(
                ValidationWarning("cause", self._editor.describe_causes(causing_change_ids, correction_target.name))
            )
            undo_planner = partial(
                self.plan_denial, correction_target.visit_ids[0], correction_target.name, False, undo_causes=True
            )
            undo_description = self._editor.describe_edit(
                Edit("denial", None, undone_change_ids=[*change_ids_to_undo, *causing_change_ids])
            )
            plan = replace(plan, undo_offer=undo_description, alternatives={"undo": undo_planner})
        if withdrawn_samples and confirm_moves and not warnings:
            warnings.append(EFFECT_WARNING)
        return replace(plan, warnings=warnings)

    def plan_new_stranger(self, sample_set: SampleSet) -> Plan:
        return self._build_known_stranger_plan(
            Edit("stranger", None), [sample_set], self._trainer.refresh_recogniser(), {}
        )

    def plan_visitor(self, visit: str | int) -> Plan:
        """Plan to mark an Unknown visit as reviewed, meaning that it shows no enrolled person. No face is saved."""
        correction_target = self._load_correction_target(visit)
        if correction_target.name:
            raise LivefacesError(f"that visit is named {correction_target.name}; first say that it is not, with --not")
        edit = Edit("visitor", None, visit_ids=correction_target.visit_ids)
        return Plan(UNKNOWN, lambda keep, cancellation: self._editor.apply_edit(edit, cancellation), str)

    def can_teach(self, visit: str | int) -> bool:
        """Return whether naming the visit would save or move samples, which needs a usable picture of its face."""
        return bool(self._load_correction_target(visit).sample_sets)

    def decline_guess(self, visit: str | int) -> Outcome:
        for visit_id in self._load_correction_target(visit).visit_ids:
            self._store.record_decision(visit_id, "declined")
        return Outcome(UNKNOWN, "The guess is dropped, and nothing was learnt")

    def delete_visit(self, visit_id: str) -> Outcome:
        correction_target = self._load_correction_target(visit_id)
        self._store.record_decision(visit_id, "deleted")
        self._visitors.erase_face(visit_id)
        self._editor.record_deletion()
        notes = [f"What it taught stays in {path.parent}" for path in list(correction_target.taught_samples)[:1]]
        return Outcome(correction_target.name or UNKNOWN, f"Deleted visit {visit_id}", notes=notes)

    def _build_unknown_plan(self, subject: _CorrectionTarget, confirm_moves: bool) -> Plan:
        """Plan to make the visit Unknown, and to undo every earlier correction of the visit."""
        edit = self._build_unknown_edit(subject, [label.id for label in subject.label_changes])
        warnings = [EFFECT_WARNING] if confirm_moves and subject.taught_samples else []
        return Plan(
            UNKNOWN,
            lambda keep, cancellation: self._editor.apply_edit(edit, cancellation),
            partial(self._editor.describe_edit, edit),
            warnings,
        )

    def _build_unknown_edit(self, subject: _CorrectionTarget, change_ids_to_undo: Sequence[int]) -> Edit:
        """Return an edit that denies the visits' current name, and any name left after undoing `change_ids_to_undo`."""
        change_log = self._store.log
        change_log = change_log.undo_changes(change_log.find_dependents(change_ids_to_undo))
        resolved_names = (
            change_log.resolve_visit_name(visit_id, self._store.get_match(visit_id)) for visit_id in subject.visit_ids
        )
        remaining_names = list(filter(None, resolved_names))
        return Edit(
            "denial",
            None,
            visit_ids=subject.visit_ids,
            previous_names=list(dict.fromkeys(filter(None, [subject.name, *remaining_names]))),
            undone_change_ids=change_ids_to_undo,
            is_label_needed=bool(remaining_names or subject.guess),
        )

    def _build_known_stranger_plan(
        self,
        edit: Edit,
        sample_sets: Sequence[SampleSet],
        recogniser: Recogniser,
        withdrawn_samples: Mapping[Path, SampleOwner],
        has_face: bool = True,
    ) -> Plan:
        """Plan to save `sample_sets` as a known stranger, a face that is always labelled Unknown.

        The plan has a warning if the face may be an enrolled person's, because they would be recognised less often.
        """
        samples = [sample for sample_set in sample_sets for sample in sample_set.samples]
        recognised_name = identify_samples(samples, recogniser) if samples else None
        matching_names = list_matching_names(samples, recogniser) if samples else []
        affected_names = [
            name
            for name in matching_names
            if (edit.previous_names and name not in edit.previous_names)
            or self._is_same_person(samples, name, withdrawn_samples)
        ]
        warnings = []
        if affected_names:
            warning_text = f"looks very like {' and '.join(affected_names)}, who would then be named less often"
            sample_sets = [replace(sample_set, doubt=warning_text) for sample_set in sample_sets]
            warnings.append(ValidationWarning("face", format_warnings(affected_names[0], sample_sets)))
        if recognised_name:
            edit = replace(edit, previous_names=edit.previous_names or [recognised_name])
        edit = replace(edit, jpegs=[sample.jpeg for sample in samples])

        def apply_edit(keep: Keep, cancellation: Cancellation) -> Outcome:
            outcome = self._editor.apply_edit(edit, cancellation)
            notes = [] if has_face else [NO_FACE_NOTE]
            if samples and edit.previous_names:
                notes += self._check_stranger_conflicts(samples, edit.previous_names[0], recogniser)
            return replace(outcome, notes=[*outcome.notes, *notes])

        return Plan(UNKNOWN, apply_edit, partial(self._editor.describe_edit, edit), warnings, sample_sets)

    def _is_same_person(
        self, samples: Sequence[Sample], name: str, excluded_samples: Mapping[Path, SampleOwner]
    ) -> bool:
        enrolled_features = [
            face for path, face in self._trainer.load_features_by_path(name).items() if path not in excluded_samples
        ]
        return bool(enrolled_features) and is_same_identity(get_sample_features(samples), enrolled_features)

    def _check_stranger_conflicts(
        self, samples: Sequence[Sample], name: str, previous_recogniser: Recogniser
    ) -> list[str]:
        """Return notes if `samples`, just saved as Unknown, still match `name` or stop `name` being recognised."""
        recogniser = self._trainer.refresh_recogniser()
        if name not in recogniser.model.names:
            return []
        notes = []
        if any(identify_samples([sample], recogniser) == name for sample in samples):
            notes.append(f"This face cannot be told from {name}, and may get that name again. Try `strictness: strict`")
        enrolled_features = self._trainer.load_features_by_path(name).values()
        recognised_count_before, recognised_count_after = (
            sum(
                compared_recogniser.decision_policy.decide_match(compared_recogniser.model.score_face(face)).name
                == name
                for face in enrolled_features
            )
            for compared_recogniser in (previous_recogniser, recogniser)
        )
        # A model favours its own training samples, so the recognition counts alone would miss some regressions.
        if (
            self._is_same_person(samples, name, {})
            or recognised_count_before - recognised_count_after > MAX_LOST_FRACTION * recognised_count_before
        ):
            notes.append(
                f"This face cannot be told from {name}, who will now often be Unknown. "
                "`livefaces people undo` takes this back"
            )
        return notes

    def _find_causing_change_ids(self, subject: _CorrectionTarget, log: ChangeLog) -> list[int]:
        """Return the ids of the changes that added the samples without which the visit would not have its name."""
        match = self._store.get_match(subject.visit_ids[0])
        if not (subject.name and match) or any(label.name for label in subject.label_changes):
            return []
        if BASELINE_GROUP in match.group_ids:
            return []
        matching_changes = [
            log.changes[group_id] for group_id in match.group_ids if log.group_owners.get(group_id) == subject.name
        ]
        return sorted(change.id for change in matching_changes if change.state == "active")

    def _has_other_samples(self, subject: _CorrectionTarget, log: ChangeLog, causing_change_ids: Sequence[int]) -> bool:
        """Return whether the person has samples beyond `causing_change_ids`, or one of those is not an enrolment.

        If neither holds, the visit is an ordinary false match with the person's only enrolment.
        """
        assert subject.name
        sample_paths = self._gallery.list_owner_samples(SampleOwner(subject.name))
        has_non_enrolment_cause = any(log.changes[change_id].kind != "enrolment" for change_id in causing_change_ids)
        return has_non_enrolment_cause or any(
            log.get_group_id(get_sample_digest(path)) not in causing_change_ids for path in sample_paths
        )

    def _add_deep_model_tip(self, outcome: Outcome) -> Outcome:
        if (
            self._trainer.config.features != "deep"
            and self._gallery.increment_confirmation_count() == CONFIRMATIONS_BEFORE_TIP
        ):
            return replace(outcome, notes=[*outcome.notes, DEEP_MODEL_TIP])
        return outcome

    def _load_correction_target(self, visit: str | int) -> _CorrectionTarget:
        """Load `visit` and its face samples, trying the gallery, then memory, then the history's stored picture."""
        change_log = self._store.refresh()
        visitor = self._visitors.get_visitor(visit) if isinstance(visit, int) else self._visitors.find_by_visit(visit)
        visit_id = visitor.visits[-1] if visitor and isinstance(visit, int) else str(visit)
        visitor_or_visit = visitor or self._history.visit(visit_id)
        if not visitor_or_visit:
            raise NotFoundError(f"there is no visit {visit!r}; `livefaces visits` lists them")
        label_changes = change_log.get_labels(visit_id)
        taught_samples = self._find_samples(change_log, label_changes)
        samples = self._decode_samples(map(Path.read_bytes, taught_samples))
        if not samples and visitor:
            samples = select_diverse_samples(visitor.samples, MAX_TAUGHT_SAMPLES)
        if not samples and (picture := self._history.picture(visit_id)):
            samples = self._decode_samples([picture])
        labelled_ids = [labelled_id for label in label_changes for labelled_id in label.visit_ids]
        visit_ids = list(dict.fromkeys([visit_id, *labelled_ids, *(visitor.visits if visitor else ())]))
        sample_sets = [SampleSet("this picture", samples)] if samples else []
        return _CorrectionTarget(
            visit_ids, visitor_or_visit.name, visitor_or_visit.guess, sample_sets, taught_samples, label_changes
        )

    def _find_samples(self, log: ChangeLog, changes: Iterable[Change]) -> dict[Path, SampleOwner]:
        """Return the path and owner of each sample that `changes` assigned to an owner who still has it."""
        owner_by_path: dict[Path, SampleOwner] = {}
        for change in changes:
            for target_owner in {sample.target for sample in change.samples if sample.target}:
                current_owner = log.resolve_owner(target_owner, change.id)
                digests = {sample.digest for sample in change.samples if sample.target == target_owner}
                owner_by_path |= dict.fromkeys(self._gallery.find_samples(current_owner, digests), current_owner)
        return owner_by_path

    def _decode_samples(self, jpegs: Iterable[bytes]) -> list[Sample]:
        samples = []
        for jpeg in jpegs:
            with suppress(SourceError):
                samples.append(replace(extract_photo_sample(io.BytesIO(jpeg), self._trainer.recogniser), jpeg=jpeg))
        return samples


def _build_enrolment(subject: _CorrectionTarget, name: str) -> Enrolment:
    def add_no_face_note(outcome: Outcome) -> Outcome:
        has_face = subject.sample_sets or subject.taught_samples
        return outcome if has_face else replace(outcome, notes=[*outcome.notes, NO_FACE_NOTE])

    edit = Edit(
        "correction",
        None,
        moved_samples=subject.taught_samples,
        visit_ids=subject.visit_ids,
        previous_names=[subject.name] if subject.name else [],
    )
    return Enrolment(name, subject.sample_sets, edit=edit, on_saved=add_no_face_note)
