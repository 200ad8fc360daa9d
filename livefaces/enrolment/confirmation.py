"""User confirmation of gallery changes. Every change is planned first, and a plan with warnings awaits an answer."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import RLock, Timer

from livefaces.enrolment.edit import Cancellation
from livefaces.enrolment.outcome import (
    Keep,
    Outcome,
    Question,
    SampleSet,
    SkippedInput,
    ValidationWarning,
    select_sample_sets,
)
from livefaces.errors import LivefacesError
from livefaces.gallery.storage import ConcurrentChangeError

# Maximum number of user requests that await confirmation, each of which holds face images in memory. A bulk import
# counts as one request.
MAX_OPEN_REQUESTS = 8
QUESTION_TTL_SECONDS = 3600.0

type Planner = Callable[[], Plan]


@dataclass(frozen=True)
class Plan:
    """A validated gallery change, such as an enrolment, that has not been written to disk yet."""

    name: str
    apply: Callable[[Keep, Cancellation], Outcome]
    describe_effect: Callable[[], str]
    warnings: Sequence[ValidationWarning] = ()
    sample_sets: Sequence[SampleSet] = ()
    skipped_inputs: Sequence[SkippedInput] = ()
    suggested_name: str | None = None
    undo_offer: str | None = None
    # Maps a confirmation answer, such as "suggested", to the function that builds a replacement `Plan` for it.
    alternatives: Mapping[str, Planner] = field(default_factory=dict)


@dataclass
class _Request:
    """The unanswered questions of one user request, such as a bulk import, and the timer that expires them."""

    expiry_timer: Timer | None = None
    plans: dict[str, tuple[Question, Plan]] = field(default_factory=dict)  # Pending changes by question id.


class ConfirmationQueue:
    """The pending confirmation prompts. Each is answered once, by id, so a stale answer cannot act on a later one."""

    def __init__(self) -> None:
        self._requests: dict[object, _Request] = {}
        self._lock = RLock()

    def submit_change(
        self,
        planner: Planner,
        keep: Keep | None = None,
        cancellation: Cancellation | None = None,
        request_id: object = None,
    ) -> Outcome:
        """Plan a change and apply it, unless it has warnings that `keep` does not answer in advance.

        Planning is too slow to hold the gallery's lock, so it is repeated if the gallery changes in the meantime.
        Questions with the same `request_id` expire together.
        """
        while True:
            plan = planner()
            if plan.warnings and keep is None:
                return self._open_question(plan, request_id or object())
            if isinstance(keep, str) and keep in plan.alternatives:
                return self.submit_change(plan.alternatives[keep], None, cancellation, request_id)
            with suppress(ConcurrentChangeError):
                return plan.apply("all" if keep is None else keep, cancellation or Cancellation())

    def answer_question(self, question_id: str, keep: Keep, cancellation: Cancellation | None = None) -> Outcome:
        with self._lock:
            question, plan = self._get_question_and_plan(question_id)
            alternative_planner = plan.alternatives.get(keep) if isinstance(keep, str) else None
            if not (alternative_planner or keep == "all" or select_sample_sets(question.sources, keep)):
                raise LivefacesError("no good face is left to keep; nothing was saved")
            self.dismiss_question(question_id)
        if alternative_planner:
            return self.submit_change(alternative_planner, None, cancellation)
        return plan.apply(keep, cancellation or Cancellation())

    def get_question(self, question_id: str) -> Question:
        return self._get_question_and_plan(question_id)[0]

    def find_question(self, question_id: str) -> Question | None:
        with suppress(LivefacesError):
            return self.get_question(question_id)
        return None

    def dismiss_question(self, question_id: str) -> None:
        with self._lock:
            for request_id, request in list(self._requests.items()):
                if request.plans.pop(question_id, None) and not request.plans:
                    self._discard_request(request_id)

    def _get_question_and_plan(self, question_id: str) -> tuple[Question, Plan]:
        with self._lock:
            for request in self._requests.values():
                if question_id in request.plans:
                    return request.plans[question_id]
        raise LivefacesError("that question is no longer open; nothing was changed")

    def _open_question(self, plan: Plan, request_id: object) -> Outcome:
        question = Question(
            secrets.token_hex(8),
            plan.warnings,
            plan.describe_effect(),
            plan.sample_sets,
            plan.suggested_name,
            plan.undo_offer,
        )
        with self._lock:
            request = self._discard_request(request_id) or _Request()
            request.plans[question.id] = question, plan
            # The timer frees the question's face images even if the queue is never used again.
            request.expiry_timer = Timer(QUESTION_TTL_SECONDS, self._discard_request, [request_id])
            request.expiry_timer.daemon = True
            request.expiry_timer.start()
            self._requests[request_id] = request
            if len(self._requests) > MAX_OPEN_REQUESTS:
                self._discard_request(next(iter(self._requests)))
        return Outcome(plan.name, question.text, question, skipped=plan.skipped_inputs)

    def _discard_request(self, request_id: object) -> _Request | None:
        with self._lock:
            request = self._requests.pop(request_id, None)
        if request and request.expiry_timer:
            request.expiry_timer.cancel()
        return request
