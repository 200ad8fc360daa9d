"""Enrolment of many people from a directory that has a `Name.jpg` file or a subdirectory for each person."""

import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from livefaces.concurrency import CPU_COUNT, prefetch_map
from livefaces.enrolment.enroller import Enroller, Enrolment
from livefaces.enrolment.files import read_sample_sets
from livefaces.enrolment.outcome import Keep, Outcome
from livefaces.enrolment.sample import stack_tracking_embeddings
from livefaces.errors import LivefacesError, SourceError
from livefaces.gallery import names
from livefaces.media.images import is_ignored_file
from livefaces.pretrained import load_thresholds
from livefaces.recognition.model import Model
from livefaces.types import Array

type ImportResult = Outcome | LivefacesError


def group_paths_by_person(directory: Path) -> dict[str, list[Path]]:
    """Return the entries of `directory` grouped by person name.

    `Ada.jpg`, `Ada (2).jpg` and `ada/` are one person, but `Pupil 1` and `Pupil 2` are two.
    """
    if not directory.is_dir():
        raise SourceError(f"{directory}: {'not a folder' if directory.exists() else 'no such folder'}")
    directory_entries = [path for path in sorted(directory.iterdir()) if not is_ignored_file(path)]
    stem_by_path = {
        path: names.normalize_name(path.name if path.is_dir() else path.stem).strip() for path in directory_entries
    }
    # The order is reversed so that the first spelling of a name overwrites the later ones.
    canonical_names = {stem.lower(): stem for stem in reversed(stem_by_path.values())}
    paths_by_name: dict[str, list[Path]] = {}
    for path, stem in stem_by_path.items():
        unnumbered_stem = re.sub(r" \(\d+\)$", "", stem) if path.is_file() else stem
        name = canonical_names.get(unnumbered_stem.lower(), canonical_names[stem.lower()])
        paths_by_name.setdefault(name, []).append(path)
    return paths_by_name


def import_people(
    directory: Path, enroller: Enroller, keep: Keep | None, on_result: Callable[[str, ImportResult], None]
) -> dict[str, ImportResult]:
    """Enrol each person in `directory`, pass each name and result to `on_result`, and return the results by name.

    An error for one person does not stop the import. The model is not retrained between people.
    """
    paths_by_name = group_paths_by_person(directory)
    recogniser = enroller.trainer.refresh_recogniser()
    if not paths_by_name:
        raise SourceError(f"{directory} holds no photo and no folder; add a Name.jpg or a folder for each person")

    # Recognised faces are tracked differently from unknown ones. Extracting with an empty model makes a video yield
    # the same samples when it is imported again.
    config = recogniser.config
    empty_recogniser = replace(recogniser, model=Model.fit({}, {}, config, load_thresholds(config)))

    def read_enrolment(name: str) -> Enrolment | LivefacesError:
        try:
            resolved_name = enroller.resolve_name(name)
            sample_sets, skipped_inputs = read_sample_sets(paths_by_name[name], empty_recogniser)
            return Enrolment(resolved_name, sample_sets, skipped_inputs, is_name_confirmed=True)
        except LivefacesError as error:
            return error

    import_results_by_name: dict[str, ImportResult] = {}
    mean_embeddings_by_name: dict[str, Array] = {}
    # All confirmation prompts of the import share one request id, so that later prompts do not evict earlier ones
    # from the `ConfirmationQueue`.
    request_id = object()
    with closing(prefetch_map(read_enrolment, paths_by_name, CPU_COUNT)) as enrolments:
        for name, enrolment in zip(paths_by_name, enrolments, strict=True):
            if isinstance(enrolment, LivefacesError):
                import_results_by_name[name] = enrolment
            else:
                try:
                    build_enrolment_plan = partial(
                        enroller.plan_enrolment, enrolment, recogniser, mean_embeddings_by_name
                    )
                    import_results_by_name[name] = enroller.confirmations.submit_change(
                        build_enrolment_plan, keep, request_id=request_id
                    )
                except LivefacesError as error:
                    import_results_by_name[name] = error
                mean_embeddings_by_name[name] = stack_tracking_embeddings(enrolment.sample_sets[0].samples).mean(axis=0)
            on_result(name, import_results_by_name[name])
    return import_results_by_name
