"""User-facing descriptions of identity changes, such as enrolments and renames, and of their effects."""

from collections import Counter
from collections.abc import Iterable, Sequence

from livefaces.errors import format_count
from livefaces.gallery.storage import SampleOwner
from livefaces.types import UNKNOWN
from livefaces.visits.changes import Change, ChangeLog, SampleChange

_PAST_TENSE = {"saves": "saved", "moves": "moved", "deletes": "deleted", "restores": "restored", "renames": "renamed"}

# A verb from `_PAST_TENSE` and its grammatical object, such as ("saves", "3 samples of Ada").
type Effect = tuple[str, str]


def describe_change(change: Change, log: ChangeLog) -> str:
    """Return one line that identifies `change` in a list, with its people's current names."""
    name = log.resolve_person(change.name, change.id) if change.name else UNKNOWN
    previous_names_text = " or ".join(
        log.resolve_person(previous_name, change.id) for previous_name in change.previous_names
    )
    visits_text = "a visit" if len(change.visit_ids) == 1 else format_count(len(change.visit_ids), "visit")
    match change.kind:
        case "rename":
            return f"Renamed {change.previous_names[0]} to {change.name}"
        case "merge":
            return f"Merged {change.previous_names[0]} into {change.name}"
        case "removal":
            return "Removed a person for good"
        case "deletion":
            return "Deleted a sample, a known stranger or a visit for good"
        case "withdrawal":
            return "Took back a correction for good"
        case "enrolment":
            action_text = f"Enrolled {name}"
        case "confirmation":
            action_text = f"Confirmed {visits_text} as {name}"
        case "correction":
            action_text = f"Named {visits_text} {name}"
        case "report":
            action_text = f"Named a stranger in a report {name}"
        case "denial":
            action_text = (
                f"Marked {visits_text} as not {previous_names_text}"
                if previous_names_text
                else f"Marked {visits_text} as {UNKNOWN}"
            )
        case "visitor":
            action_text = f"Marked {visits_text} as a visitor's"
        case "stranger":
            action_text = "Added a known stranger"
    sample_count = sum(sample.action != "delete" for sample in change.samples)
    return f"{action_text} ({format_count(sample_count, 'sample')})" if sample_count else action_text


def list_sample_effects(samples: Iterable[SampleChange]) -> list[Effect]:
    """Summarise `samples` as (verb, object) pairs, one for each combination of source and target owner."""
    effects = []
    for (source, target, is_restored), sample_count in Counter(
        (sample.source, sample.target, bool(sample.jpeg)) for sample in samples
    ).items():
        sample_count_text = format_count(sample_count, "sample")
        if source and target:
            effects.append(("moves", f"{sample_count_text} from {format_owner(source)} to {format_owner(target)}"))
        elif source:
            effects.append(("deletes", f"{sample_count_text} of {format_owner(source)}"))
        elif target:
            effects.append(("restores" if is_restored else "saves", f"{sample_count_text} of {format_owner(target)}"))
    return effects


def list_visit_effects(new_names: Sequence[str | None]) -> list[Effect]:
    return [("renames", format_count(len(new_names), "visit"))] if new_names else []


def format_effects(effects: Sequence[Effect], *, is_done: bool = False) -> str:
    """Join `effects` into a sentence, in the past tense if `is_done`."""
    clauses = [f"{_PAST_TENSE[verb] if is_done else verb} {object_text}" for verb, object_text in effects]
    sentence = " and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
    return sentence[:1].upper() + sentence[1:]


def format_new_names(new_names: Sequence[str | None]) -> str:
    """Return text such as "3 visits are now Unknown, and 1 visit is now Ada"."""
    visit_counts = Counter(name or UNKNOWN for name in new_names)
    clauses = [
        f"{format_count(count, 'visit is', 'visits are')} now {name}" for name, count in visit_counts.most_common()
    ]
    return ", and ".join(clauses) or "No visit changed its name"


def format_owner(owner: SampleOwner) -> str:
    if not owner.is_stranger:
        return owner.name
    return f"known stranger {owner.name}" if owner.name else "a new known stranger"
