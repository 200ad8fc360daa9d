"""The window prompt that confirms a guessed name ("Is this Ada?"), showing the live face beside an enrolled photo."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Thread
from time import monotonic

from livefaces.app.window.layout import Notice, Portrait
from livefaces.app.window.selection import FaceSelection
from livefaces.enrolment.sample import Sample, encode_face_region
from livefaces.errors import LivefacesError
from livefaces.media.images import read_photo
from livefaces.people import People
from livefaces.recognition.recogniser import find_primary_face
from livefaces.session import SourceProcessor
from livefaces.types import to_grey

# The minimum delay between two name guess prompts, so that a late key press for the first cannot answer the second.
GUESS_COOLDOWN_SECONDS = 2.0


@dataclass(frozen=True)
class Guess:
    """A candidate name for an Unknown visit, for the user to confirm or decline."""

    visit_id: str
    name: str
    selection: FaceSelection = field(compare=False)
    sample: Sample = field(compare=False)


class GuessPrompt:
    """Asks the user to confirm one guess at a time, for as long as that face is visible."""

    def __init__(self, people: People, processors: Sequence[SourceProcessor]) -> None:
        self._people = people
        self._processors = processors
        self._last_guess: Guess | None = None
        self._last_display_time = 0.0
        # The last rejected guess, which is hidden immediately because `People.decline` runs in the background.
        self._last_declined_guess: Guess | None = None
        self._enrolled_portrait: tuple[Guess, bytes] | None = None

    def select_guess(self) -> Guess | None:
        """Return the guess to display, once its enrolled portrait is loaded.

        Until `GUESS_COOLDOWN_SECONDS` have passed, only the last guess is eligible.
        """
        has_cooldown_elapsed = monotonic() - self._last_display_time > GUESS_COOLDOWN_SECONDS
        pending_guesses = list(self._find_pending_guesses())
        guess = next((guess for guess in pending_guesses if guess == self._last_guess), None)
        if not guess and pending_guesses and has_cooldown_elapsed:
            guess = self._last_guess = pending_guesses[0]
            Thread(target=self._load_enrolled_portrait, args=[guess]).start()
        if guess:
            self._last_display_time = monotonic()
        return guess if self._enrolled_portrait and self._enrolled_portrait[0] == guess else None

    def create_notice(self, guess: Guess) -> Notice:
        portraits = [Portrait(guess.sample.jpeg, "This face")]
        if self._enrolled_portrait and (jpeg := self._enrolled_portrait[1]):
            portraits.append(Portrait(jpeg, f"Enrolled: {guess.name}"))
        key_hints = (("Y", "Yes, learn this look"), ("N", "No"), ("T", "Someone else"))
        return Notice(f"Is this {guess.name}?", key_hints=key_hints, portraits=tuple(portraits))

    def decline_guess(self, guess: Guess) -> None:
        def record_decline() -> None:
            with suppress(LivefacesError):  # the visit may have been deleted concurrently
                self._people.decline(guess.visit_id)

        self._last_declined_guess = guess
        Thread(target=record_decline).start()

    def _load_enrolled_portrait(self, guess: Guess) -> None:
        jpeg = b""
        with suppress(LivefacesError, OSError):  # the sample may have been deleted concurrently
            jpeg = load_nearest_portrait(self._people, guess.name, guess.sample)
        if guess == self._last_guess:
            self._enrolled_portrait = guess, jpeg

    def _find_pending_guesses(self) -> Iterator[Guess]:
        """Yield a `Guess` for each visible Unknown face that has a candidate name and samples."""
        for processor in self._processors:
            for track_id, visit in processor.view.visits.items() if processor.view else ():
                visitor = self._people.visitors.find_by_visit(visit.id) if visit.guess else None
                if visitor and visitor.guess and visitor.samples:
                    selection = FaceSelection(processor, track_id, visit.id)
                    guess = Guess(visit.id, visitor.guess, selection, visitor.samples[0])
                    if guess != self._last_declined_guess:
                        yield guess


def load_nearest_portrait(people: People, name: str, sample: Sample) -> bytes:
    """Return a JPEG of the head in the photo of `name` that is most similar to `sample`, or b"" if there is none."""
    similarities_by_path = {
        path: float(features.identity_embedding @ sample.features.identity_embedding)
        for path, features in people.trainer.load_features_by_path(name).items()
    }
    if not similarities_by_path:
        return b""
    image = read_photo(max(similarities_by_path, key=similarities_by_path.__getitem__))
    # Crop to the face, because a photo that was copied into the gallery can show much more than the head.
    return encode_face_region(image, find_primary_face(people.recogniser.detector, to_grey(image)).pose.box, [])
