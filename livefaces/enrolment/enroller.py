"""Plan an enrolment: validate the name and the samples, and describe what would be saved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from livefaces.enrolment.confirmation import ConfirmationQueue, Plan
from livefaces.enrolment.edit import Cancellation, Edit, EditWriter
from livefaces.enrolment.outcome import Keep, Outcome, SampleSet, SkippedInput, ValidationWarning, select_sample_sets
from livefaces.enrolment.sample import get_majority_advice
from livefaces.enrolment.validation import format_warnings, validate_samples
from livefaces.errors import LivefacesError
from livefaces.gallery import names
from livefaces.gallery.storage import SampleOwner
from livefaces.gallery.trainer import Trainer
from livefaces.recognition.recogniser import Recogniser
from livefaces.types import Array

# Sample count up to which the user is advised to add more. Such a person is recognised about a quarter less often than
# with five samples.
FEW_SAMPLES_COUNT = 2
FEW_SAMPLES_ADVICE = (
    "From only one or two photos, a person is often left Unknown, above all in other light or on another day. "
    "To add more, enrol the same name again: from the camera, a short video, or five photos or more"
)
PLAIN_ENROLMENT = Edit("enrolment", None)
# An empty warning that forces a confirmation question for a plan that has no other warning.
EFFECT_WARNING = ValidationWarning("effect", "")


def format_typo_warning(name: str, suggestion: str) -> str:
    return f"Did you mean {suggestion}? {name} would be a new person"


@dataclass(frozen=True)
class Enrolment:
    """A request to save face samples under one person's name. Without samples, it only names recorded visits."""

    name: str
    sample_sets: Sequence[SampleSet]
    skipped_inputs: Sequence[SkippedInput] = ()
    partial_message: str = ""  # The message that replaces the success message if a camera enrolment ended early.
    is_name_confirmed: bool = False  # Whether to skip the check of `name` for typos.
    # Whether the user has compared the faces with the person's, so that they need not resemble the enrolled samples.
    are_faces_confirmed: bool = False
    confirm_moves: bool = False  # Whether to ask the user before moving samples, even without a warning.
    # The changes to apply besides saving the new samples, such as moving existing samples or renaming visits.
    edit: Edit = PLAIN_ENROLMENT
    on_saved: Callable[[Outcome], Outcome] = lambda outcome: outcome


class Enroller:
    def __init__(self, trainer: Trainer, writer: EditWriter, confirmations: ConfirmationQueue) -> None:
        self.trainer = trainer
        self.confirmations = confirmations
        self._gallery = trainer.gallery
        self._writer = writer

    def enrol(
        self, enrolment: Enrolment, keep: Keep | None = None, cancellation: Cancellation | None = None
    ) -> Outcome:
        return self.confirmations.submit_change(partial(self.plan_enrolment, enrolment), keep, cancellation)

    def plan_enrolment(
        self, enrolment: Enrolment, recogniser: Recogniser | None = None, pending: Mapping[str, Array] = frozendict()
    ) -> Plan:
        """Validate `enrolment`. `pending` holds an embedding of each person whom `recogniser` does not know yet."""
        name = self.resolve_name(enrolment.name)
        previous_person_names = {owner.name for owner in enrolment.edit.moved_samples.values() if not owner.is_stranger}
        owners_by_moved_path = {
            path: owner for path, owner in enrolment.edit.moved_samples.items() if owner != SampleOwner(name)
        }
        gallery_snapshot = self._gallery.take_snapshot(name, *previous_person_names)
        edit = replace(enrolment.edit, name=name, moved_samples=owners_by_moved_path, snapshot=gallery_snapshot)
        sample_sets = self._validate_faces(enrolment, edit, recogniser, pending) if enrolment.sample_sets else []

        warnings = []
        planner_by_answer = {}
        names_losing_all_samples = [
            owner for owner in previous_person_names if owners_by_moved_path.keys() >= set(gallery_snapshot[owner])
        ]
        suggested_name = None if enrolment.is_name_confirmed else self.suggest_name(name, names_losing_all_samples)
        if suggested_name:
            warnings.append(ValidationWarning("typo", format_typo_warning(name, suggested_name)))
            for answer, chosen_name in ("suggested", suggested_name), ("typed", name):
                confirmed_enrolment = replace(enrolment, name=chosen_name, is_name_confirmed=True)
                planner_by_answer[answer] = partial(self.plan_enrolment, confirmed_enrolment)
        if any(sample_set.doubt for sample_set in sample_sets):
            warnings.append(ValidationWarning("face", format_warnings(name, sample_sets)))
        if owners_by_moved_path and enrolment.confirm_moves and not warnings:
            warnings.append(EFFECT_WARNING)
        return Plan(
            name,
            apply=partial(self._save_samples, replace(enrolment, name=name, sample_sets=sample_sets, edit=edit)),
            describe_effect=lambda: self._writer.describe_edit(_include_sample_sets(edit, sample_sets)),
            warnings=warnings,
            sample_sets=sample_sets,
            skipped_inputs=enrolment.skipped_inputs,
            suggested_name=suggested_name,
            alternatives=planner_by_answer,
        )

    def resolve_name(self, name: str) -> str:
        """Return `name` as the gallery spells it or would store it. Raise UsageError if it is not a valid name."""
        name = self._gallery.resolve_name(name)
        return name if name in self._gallery.list_directories() else names.validate_name(name)

    def suggest_name(self, name: str, excluded_names: Sequence[str] = ()) -> str | None:
        """Return the enrolled name of which `name` may be a typo."""
        candidate_names = [
            candidate for candidate in self._gallery.list_directories() if candidate not in excluded_names
        ]
        return names.suggest_name(self.resolve_name(name), candidate_names)

    def _validate_faces(
        self, enrolment: Enrolment, edit: Edit, recogniser: Recogniser | None, pending: Mapping[str, Array]
    ) -> list[SampleSet]:
        assert edit.name and edit.snapshot
        if edit.moved_samples:  # Train without the moved samples, which would otherwise only match themselves.
            recogniser = self.trainer.train_without(edit.moved_samples)
        enrolled_features = (
            list(self.trainer.load_features_by_path(edit.name).values()) if edit.snapshot[edit.name] else []
        )
        return validate_samples(
            edit.name,
            enrolment.sample_sets,
            [] if enrolment.are_faces_confirmed else enrolled_features,
            pending,
            recogniser or self.trainer.refresh_recogniser(),
        )

    def _save_samples(self, enrolment: Enrolment, keep: Keep, cancellation: Cancellation) -> Outcome:
        name = enrolment.name
        sample_sets = enrolment.sample_sets
        selected_sample_sets = select_sample_sets(sample_sets, keep)
        if sample_sets and not selected_sample_sets:
            rejection_reason = format_warnings(name, sample_sets) if keep == "good" else "no face was chosen"
            raise LivefacesError(f"{rejection_reason}; nothing was saved")
        outcome = self._writer.apply_edit(_include_sample_sets(enrolment.edit, selected_sample_sets), cancellation)

        user_notes = [
            f"{input_item.label}: {input_item.file_warning}" for input_item in sample_sets if input_item.file_warning
        ]
        if lighting_advice := get_majority_advice(
            [sample for sample_set in selected_sample_sets for sample in sample_set.samples]
        ):
            user_notes.append(f"{lighting_advice}. Enrolling {name} again in better light adds to these samples")
        user_notes += outcome.notes
        if selected_sample_sets and len(self._gallery.take_snapshot(name)[name]) <= FEW_SAMPLES_COUNT:
            user_notes.append(FEW_SAMPLES_ADVICE)
        rejected_inputs = [
            SkippedInput(input_item.label, input_item.doubt or "not chosen")
            for input_item in sample_sets
            if input_item not in selected_sample_sets
        ]
        return enrolment.on_saved(
            replace(
                outcome,
                message=enrolment.partial_message or outcome.message,
                skipped=[*enrolment.skipped_inputs, *rejected_inputs],
                notes=user_notes,
                is_partial=bool(enrolment.partial_message)
                or any(input_item.is_unreadable for input_item in enrolment.skipped_inputs),
            )
        )


def _include_sample_sets(edit: Edit, sample_sets: Sequence[SampleSet]) -> Edit:
    """Return `edit` with the JPEGs of `sample_sets`.

    A matching known stranger (a face marked as not enrolled) is deleted, or the face would stay Unknown.
    """
    return replace(
        edit,
        jpegs=[sample.jpeg for sample_set in sample_sets for sample in sample_set.samples],
        deleted_strangers=sorted({sample_set.stranger_id for sample_set in sample_sets if sample_set.stranger_id}),
    )
