"""Data types for enrolment input and for the outcome of a gallery change, which is done or awaits confirmation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from livefaces.enrolment.sample import Sample
from livefaces.errors import UsageError

# The user's answer to a confirmation prompt. A sequence holds indices into `Question.sources`.
# "suggested" and "typed" choose a name and leave other warnings open. "undo" accepts `Question.undo_offer`.
Keep = Literal["all", "good", "suggested", "typed", "undo"] | Sequence[int]

WarningKind = Literal["typo", "face", "cause", "merge", "effect"]


@dataclass(frozen=True, eq=False)
class SampleSet:
    """The samples from one photo, video, camera enrolment or visit."""

    label: str
    samples: list[Sample] = field(repr=False)
    # The reason why the set failed validation, such as "looks like Ben, who is already enrolled".
    doubt: str | None = None
    # Id of the known stranger (a face marked as not enrolled) whom the samples match. Saving them deletes the stranger.
    stranger_id: str | None = None
    file_warning: str | None = None

    @property
    def jpeg(self) -> bytes:
        """The JPEG of the first face sample, which is shown to the user as a preview of the set."""
        return self.samples[0].jpeg


@dataclass(frozen=True)
class SkippedInput:
    """An enrolment input file from which no face sample could be extracted."""

    label: str
    reason: str
    is_unreadable: bool = False

    def __str__(self) -> str:
        return f"{self.label}: {self.reason}"


@dataclass(frozen=True)
class ValidationWarning:
    """One reason to ask the user before a change is written."""

    kind: WarningKind
    text: str


@dataclass(frozen=True, eq=False)
class Question:
    """A request to confirm a change, which is answered with `People.answer(id)`. Nothing has been written yet."""

    id: str
    warnings: Sequence[ValidationWarning]
    effect: str  # A description of what the answer "all" would do.
    sources: Sequence[SampleSet] = ()  # all of an enrolment's sample sets, including the valid ones
    suggestion: str | None = None  # an enrolled name, of which the given name may be a typo
    undo_offer: str | None = None  # A description of what the answer "undo" would do, or None if it is not offered.

    @property
    def text(self) -> str:
        """Every warning, followed by the effect."""
        return ". ".join(filter(None, [*(warning.text for warning in self.warnings), self.effect]))

    @property
    def doubtful(self) -> list[SampleSet]:
        return [sample_set for sample_set in self.sources if sample_set.doubt]


@dataclass(frozen=True)
class Outcome:
    """The result of a gallery change. `message` says what was done or, if there is a `question`, asks it."""

    name: str  # The person's name as the gallery spells it, or a known stranger's id.
    message: str
    question: Question | None = None
    paths: Sequence[Path] = ()  # Paths of the samples that were saved.
    skipped: Sequence[SkippedInput] = ()
    notes: Sequence[str] = ()  # Messages for the user with advice and side effects of the change.
    # Whether some samples were saved although an input file was unreadable or the camera failed.
    is_partial: bool = False
    change_id: int | None = None  # The id to pass to `People.undo_change`, or None if there is nothing to undo.

    @property
    def added(self) -> int:
        return len(self.paths)


def select_sample_sets(sample_sets: Sequence[SampleSet], keep: Keep) -> list[SampleSet]:
    """Return the sample sets that the answer `keep` selects."""
    if keep in ("all", "good"):
        return [sample_set for sample_set in sample_sets if keep == "all" or not sample_set.doubt]
    if not isinstance(keep, list | tuple) or not all(index in range(len(sample_sets)) for index in keep):
        raise UsageError('keep must be "all", "good", or a list of indices into the sources')
    return [sample_set for index, sample_set in enumerate(sample_sets) if index in keep]
