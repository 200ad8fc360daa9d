"""`livefaces evaluate`, which measures accuracy, and `livefaces explain`, which plots how a face was classified."""

import json
from argparse import Namespace
from pathlib import Path

import livefaces
from livefaces.app.cli.terminal import (
    load_recogniser,
    print_message,
    print_table,
    replace_control_characters,
    show_progress,
)
from livefaces.config import Config
from livefaces.errors import SourceError
from livefaces.outputs.paths import check_outputs, check_suffix, find_available_path
lazy from livefaces.evaluation.explanation import FIGURE_SUFFIXES


def run_evaluate(args: Namespace, config: Config) -> int:
    report_path = args.report / "index.html" if args.report else None
    if report_path and report_path.exists():
        check_outputs([report_path], [], args.overwrite)
    evaluation = livefaces.evaluate(
        args.directory,
        config,
        orl=args.orl,
        split=args.split,
        train=args.train,
        strangers=args.strangers,
        repeats=args.repeats,
        detect=args.detect,
        use_reference=args.use_reference,
        compare=args.compare,
    )
    if args.json:
        method_metrics = [method.figures for method in evaluation.methods]
        print(json.dumps({"source": evaluation.source, "notes": evaluation.notes, "methods": method_metrics}))
    else:
        print_table(evaluation.table)
        print()
        for line in (evaluation.most_confused, *evaluation.notes):
            print(replace_control_characters(line))
    if report_path:
        evaluation.save(report_path, overwrite=args.overwrite)
        print_message(f"Saved {report_path}")
    return 0


def run_explain(args: Namespace, config: Config) -> int:
    output_path = args.output or find_available_path(Path("livefaces-explain.png"), args.overwrite)
    check_suffix(output_path, FIGURE_SUFFIXES)
    check_outputs([output_path], [args.photo] if args.photo else [], args.overwrite)
    people = livefaces.People(config=config, progress=show_progress)
    load_recogniser(people.trainer)
    try:
        explanation = livefaces.explain(people, args.photo or None)
    except SourceError as error:
        raise SourceError(f"{args.photo}: {error}") from None
    if explanation.face_count > 1:
        print_message(f"{args.photo} has {explanation.face_count} faces; this explains the largest")
    if explanation.verdict:
        print(replace_control_characters(explanation.verdict))
    explanation.save(output_path, overwrite=args.overwrite)
    print_message(f"Saved {output_path}")
    return 0
