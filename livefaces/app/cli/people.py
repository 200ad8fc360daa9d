"""`livefaces people`: manages people and known strangers, corrects visits and undoes changes."""

from argparse import Namespace

from livefaces.app.cli.confirmation import is_interactive, report_outcome, resolve_questions
from livefaces.app.cli.terminal import print_message, print_table, replace_control_characters, show_progress
from livefaces.config import Config
from livefaces.enrolment.outcome import Outcome
from livefaces.errors import LivefacesError, NeedsConfirmation, UsageError, format_count
from livefaces.gallery.names import get_sort_key
from livefaces.media.images import is_ignored_file
from livefaces.people import People


def run_people(args: Namespace, config: Config) -> int:
    people = People(config=config, progress=show_progress)
    # On a terminal, ask for confirmation before samples are moved or deleted, unless --yes is given.
    should_ask = is_interactive() and not getattr(args, "yes", False)
    match args.action:
        case "changes":
            _print_changes(people)
            return 0
        case "undo":
            outcome = people.undo_change(args.change_id, ask=should_ask)
        case "import":
            return _import_directory(people, args)
        case "rename":
            outcome = people.rename(args.old_name, args.new_name)
        case "remove":
            outcome = people.remove(args.name, ask=not args.yes)
        case "correct" if args.visitor == (args.name is not None) or (args.visitor and args.is_denial):
            raise UsageError("after the visit's ID, give either NAME, --not NAME or --visitor")
        case "correct" if args.visitor:
            outcome = people.mark_visitor(args.visit)
        case "correct" if args.is_denial:
            outcome = people.deny(args.visit, args.name, ask=should_ask)
        case "correct":
            outcome = people.correct(args.visit, args.name, ask=should_ask)
        case "strangers" if args.change == "add":
            outcome = people.add_stranger(args.source, args.at, args.face)
        case "strangers" if args.change == "remove":
            outcome = people.remove_stranger(args.stranger)
        case _:
            lines = _format_stranger_list(people) if args.action == "strangers" else _format_people_list(people)
            print("\n".join(map(replace_control_characters, lines)))
            return 0
    return report_outcome(people, outcome, args)


def _import_directory(people: People, args: Namespace) -> int:
    """Enrol everyone in `args.directory`, continuing after failures, and return the exit code."""
    saved_outcomes: list[Outcome] = []

    def handle_result(name: str, result: Outcome | LivefacesError) -> None:
        try:
            if isinstance(result, LivefacesError):
                raise result
            saved_outcomes.append(resolve_questions(people, result, args))
        except LivefacesError as error:
            confirmation_hint = ". Add --yes to go ahead" if isinstance(error, NeedsConfirmation) else ""
            print_message(f"Not enrolled: {name}: {error}{confirmation_hint}")

    person_count = len(people.import_folder(args.directory, report=handle_result))
    print_message(f"Enrolled {len(saved_outcomes)} of {format_count(person_count, 'person', 'people')}")
    unique_notes = dict.fromkeys(note for outcome in saved_outcomes for note in outcome.notes)
    for note in unique_notes:
        print_message(note)
    return int(len(saved_outcomes) < person_count or any(outcome.is_partial for outcome in saved_outcomes))


def _print_changes(people: People) -> None:
    """Print the changes with the latest last, where it stays visible in a terminal."""
    table_rows = [
        [str(change.id), f"{change.time:%Y-%m-%d %H:%M:%S}", change.description] for change in people.list_changes()
    ]
    if table_rows:
        print_table([["Change", "Time", "Description"], *reversed(table_rows)], left_aligned_count=3)
    else:
        print_message(f"No change is recorded in {people.gallery.root}")


def _format_stranger_list(people: People) -> list[str]:
    lines = [
        f"{stranger_id}: {format_count(len(sample_paths), 'sample')} in {sample_paths[0].parent}"
        for stranger_id, sample_paths in people.strangers().items()
    ]
    return lines or [f"There is no known stranger in {people.gallery.root}"]


def _format_people_list(people: People) -> list[str]:
    """Return a line for each person, each sample that has a warning, and each unused path in the gallery."""
    gallery_root = people.gallery.root
    output_lines = []
    for person in sorted(people.list(), key=lambda person: get_sort_key(person.name)):
        output_lines.append(f"{person.name}: {format_count(person.usable, 'sample')}")
        output_lines += [f"  {path}: {warning}" for path, warning in person.pictures.items() if warning]
    if not output_lines:
        output_lines.append(f"Nobody is enrolled in {gallery_root}. Try `livefaces enroll NAME`")
    person_directories = {
        path for directory_paths in people.gallery.list_directories().values() for path in directory_paths
    }
    for path in sorted(gallery_root.glob("*")):
        if path not in person_directories and not is_ignored_file(path):
            output_lines.append(f"{path}: not used, as it is not a person's folder")
    return output_lines
