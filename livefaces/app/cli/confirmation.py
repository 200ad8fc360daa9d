"""Confirmation prompts on the terminal, and the printing of an `Outcome`."""

import sys
from argparse import Namespace

from livefaces.app.cli.terminal import print_message, replace_control_characters
from livefaces.enrolment.outcome import Keep, Outcome, Question
from livefaces.errors import LivefacesError, NeedsConfirmation
from livefaces.people import People


def report_outcome(people: People, outcome: Outcome, args: Namespace) -> int:
    """Resolve any question in `outcome`, print the result and its notes, and return the exit code."""
    outcome = resolve_questions(people, outcome, args)
    for note in outcome.notes:
        print_message(note)
    if outcome.change_id and is_interactive():
        print_message(f"To take this back: livefaces people undo {outcome.change_id}")
    return int(outcome.is_partial)


def resolve_questions(people: People, outcome: Outcome, args: Namespace) -> Outcome:
    """Answer each question in `outcome` from the flags in `args` or a prompt, then print and return the result."""
    for skipped_input in outcome.skipped:
        print_message(f"Skipped {skipped_input}")
    while question := outcome.question:
        if len(question.sources) > 1:
            for sample_set in question.doubtful:
                print_message(f"Doubtful: {sample_set.label} {sample_set.doubt}")
        outcome = people.answer(question.id, _get_answer(question, args))
    print(replace_control_characters(outcome.message), flush=True)
    return outcome


def is_interactive() -> bool:
    """Return whether standard input is a terminal, so that the user can answer a prompt."""
    return bool(sys.stdin and sys.stdin.isatty())


def ask_use_suggestion(warning: str, suggestion: str) -> bool:
    """Show the typo `warning`, and return whether the user chose `suggestion` over the name that they typed."""
    prompt = f"{warning}. Use {suggestion} (y), keep the name as typed (k), or stop (n)? [y/k/N]"
    return _prompt_for_choice(prompt, {"yes": True, "keep": False}, warning)


def _get_answer(question: Question, args: Namespace) -> Keep:
    """Return the answer to `question` that --skip-doubtful or --yes implies, or else prompt for one."""
    if getattr(args, "skip_doubtful", False):
        return "good"
    if args.yes:
        return "all"
    if question.suggestion:
        # Prompt only about the possibly misspelt name. Any warning about the faces follows as a second question.
        warning_text = question.warnings[0].text if is_interactive() else question.text
        return "suggested" if ask_use_suggestion(warning_text, question.suggestion) else "typed"
    if question.undo_offer:
        prompt = f"{question.text}. Do that (y), undo that change instead (u: {question.undo_offer}), or stop? [y/u/N]"
        error_message = f"{question.text}. `livefaces people undo ID` takes back such a change"
        return _prompt_for_choice(prompt, {"yes": "all", "undo": "undo"}, error_message)
    source_count = len(question.sources)
    valid_source_count = source_count - len(question.doubtful)
    if valid_source_count and question.doubtful:
        # The answer "y" is rejected, because it could mean either "save the good ones" or "save all".
        prompt = f"Save the {valid_source_count} good only (g), all {source_count} (a), or none (n)? [g/a/N]"
        error_message = f"{question.text}. With --skip-doubtful, the other {valid_source_count} would be saved"
        return _prompt_for_choice(prompt, {"good": "good", "all": "all"}, error_message)
    return _prompt_for_choice(f"{question.text}. Go ahead? [y/N]", {"yes": "all"}, question.text)


def _prompt_for_choice[T](prompt: str, choices: dict[str, T], non_interactive_message: str) -> T:
    """Return the value in `choices` whose key the user types, in full or as its first letter.

    Any other input cancels the command. If standard input is not a terminal, raise `NeedsConfirmation` with
    `non_interactive_message`.
    """
    if not is_interactive():
        raise NeedsConfirmation(non_interactive_message)
    print(replace_control_characters(prompt), end=" ", file=sys.stderr, flush=True)
    user_input = sys.stdin.readline().strip().lower()
    for choice_word, choice_value in choices.items():
        if user_input in (choice_word, choice_word[0]):
            return choice_value
    raise LivefacesError("nothing was changed")
