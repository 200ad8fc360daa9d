"""The gallery directory, laid out as `<person>/<any photo>`. Changes are atomic, even if the process crashes."""

import hashlib
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Event
from typing import NamedTuple

import msgspec
lazy from filelock import FileLock

from livefaces.errors import LivefacesError, NotFoundError, UsageError
from livefaces.file_io import TEMPORARY_PREFIX, write_atomic
from livefaces.gallery import names
from livefaces.media.images import is_ignored_file, walk_files
from livefaces.types import UNKNOWN

MAX_SAMPLES_PER_PERSON = 1_000
MAX_GALLERY_SAMPLES = 30_000
NAME_MAP_FILE = ".names.json"  # Maps a directory name to the person's name where they differ, as for "AC/DC".
# The directory of known strangers (faces that the user marked as not enrolled). It is hidden, so that no version of
# livefaces loads it as a person.
STRANGERS_DIRECTORY = ".strangers"
# A counter file whose size in bytes is the number of suggested names that the user has confirmed.
CONFIRMATION_COUNT_FILE = ".confirmations"

# A sample (a face photo) that livefaces saves is named `<timestamp>-<number>-<digest>.jpg`.
TIMESTAMP_FORMAT = "%Y%m%d-%H%M%S"
TIMESTAMP_LENGTH = len("YYYYmmdd-HHMMSS")
# The number of hexadecimal digits of the content's SHA-256 in a sample's file name.
DIGEST_LENGTH = 10
SAMPLE_NAME_PATTERN = re.compile(rf"\d{{8}}-\d{{6}}-\d+-[0-9a-f]{{{DIGEST_LENGTH}}}\.jpg")

# The photo paths of each person, by name, recorded when a change is validated in order to detect concurrent changes.
Snapshot = Mapping[str, list[Path]]


class SampleOwner(NamedTuple):
    """Whom gallery photos show: an enrolled person, or a stranger (a face marked as not enrolled) named by an id."""

    name: str
    is_stranger: bool = False


class ConcurrentChangeError(LivefacesError):
    """Another thread or process changed a person's samples between the validation of a change and its execution."""


@dataclass(frozen=True)
class Gallery:
    """The samples (face photos) of the enrolled people and known strangers, stored in the directory `root`.

    Methods that take a `snapshot` from `take_snapshot` raise ConcurrentChangeError if the gallery no longer matches it.
    """

    root: Path

    @property
    def cache_directory(self) -> Path:
        return self.root / ".cache"

    def list_directories(self) -> dict[str, list[Path]]:
        """Return each person's directories by name.

        Directories whose names differ only in case or in Unicode normalisation belong to one person.
        """
        directories_by_name: dict[str, list[Path]] = {}
        canonical_names: dict[str, str] = {}  # Maps a lower-case name to the first spelling encountered.
        root_entries = self._list_root_entries()
        person_names_by_directory = self._load_name_map()
        for root_entry in root_entries:
            # Other tools store unrecognised faces in a directory named "Unknown", which must not become a person.
            if (
                root_entry.is_dir()
                and not is_ignored_file(root_entry)
                and root_entry.name.casefold() != UNKNOWN.casefold()
            ):
                directory_name = names.normalize_name(root_entry.name)
                person_name = person_names_by_directory.get(directory_name, directory_name)
                canonical_name = canonical_names.setdefault(person_name.lower(), person_name)
                directories_by_name.setdefault(canonical_name, []).append(root_entry)
        return directories_by_name

    def list_samples(self) -> dict[str, list[Path]]:
        """Return each person's sample paths by name. Raise LivefacesError if a sample limit is exceeded."""
        sample_paths_by_person: dict[str, list[Path]] = {}
        total_sample_count = 0
        for name, directories in self.list_directories().items():
            sample_paths_by_person[name] = _list_files(directories)
            total_sample_count += len(sample_paths_by_person[name])
            self._check_sample_limits(name, len(sample_paths_by_person[name]), total_sample_count)
        return sample_paths_by_person

    def list_person_samples(self, name: str) -> list[Path]:
        return _list_files(self.list_directories().get(self.require_person(name), []))

    def list_strangers(self) -> dict[str, list[Path]]:
        """Return the sample paths of each known stranger (a face that the user marked as not enrolled) by id."""
        stranger_directories = sorted(self.root.glob(f"{STRANGERS_DIRECTORY}/*/"))
        paths_by_stranger_id = {directory.name: _list_files([directory]) for directory in stranger_directories}
        return {stranger_id: sample_paths for stranger_id, sample_paths in paths_by_stranger_id.items() if sample_paths}

    def list_owner_samples(self, owner: SampleOwner) -> list[Path]:
        """Return the sample paths of a person or a known stranger, or an empty list if `owner` does not exist."""
        if owner.is_stranger:
            return self.list_strangers().get(owner.name, [])
        return self.take_snapshot(owner.name)[owner.name]

    def find_samples(self, owner: SampleOwner, digests: Collection[str]) -> list[Path]:
        return [path for path in self.list_owner_samples(owner) if get_sample_digest(path) in digests]

    def get_first_enrolment_time(self, name: str) -> float | None:
        """Return the Unix time in the file name of the person's oldest sample.

        Return None if there is none; photos that were copied into the gallery by hand have no timestamp.
        """
        file_names = [path.name for path in self.list_person_samples(name) if SAMPLE_NAME_PATTERN.fullmatch(path.name)]
        with suppress(ValueError):
            return datetime.strptime(min(file_names)[:TIMESTAMP_LENGTH], TIMESTAMP_FORMAT).timestamp()
        return None

    def take_snapshot(self, *person_names: str) -> Snapshot:
        """Return the current sample paths of `person_names`, so that a concurrent change can be detected later."""
        directories_by_name = self.list_directories()
        return {name: _list_files(directories_by_name.get(self.resolve_name(name), [])) for name in person_names}

    def resolve_name(self, name: str) -> str:
        """Return the gallery's spelling of `name`, or the normalised `name` if that person is not enrolled.

        The lookup is case-insensitive, as directory names are on Windows.
        """
        name = names.normalize_name(name).strip()
        enrolled_names = self.list_directories()
        if name in enrolled_names:
            return name
        matching_names = (
            enrolled_name for enrolled_name in enrolled_names if enrolled_name.casefold() == name.casefold()
        )
        return next(matching_names, name)

    def require_person(self, name: str) -> str:
        """Return the gallery's spelling of `name`. Raise NotFoundError if that person is not enrolled."""
        name = self.resolve_name(name)
        if name not in self.list_directories():
            raise NotFoundError(f"nobody called {name!r} is in {self.root}; `livefaces people` lists who is")
        return name

    def add_samples(
        self, name: str, jpegs: Sequence[bytes], snapshot: Snapshot | None = None, cancel_event: Event | None = None
    ) -> list[Path]:
        """Save those `jpegs` that the person does not have yet, and return their paths.

        If `cancel_event` is set before the last file is written, nothing is saved and LivefacesError is raised.
        """
        with self.acquire_lock(snapshot):
            name = self.resolve_name(name)
            sample_paths_by_person = self.list_samples()
            existing_paths = sample_paths_by_person.get(name, [])
            existing_digests = {_parse_digest(path) for path in existing_paths}
            new_jpegs = [jpeg for jpeg in dict.fromkeys(jpegs) if compute_digest(jpeg) not in existing_digests]
            total_sample_count = sum(map(len, sample_paths_by_person.values()))
            self._check_sample_limits(name, len(existing_paths) + len(new_jpegs), total_sample_count + len(new_jpegs))
            directory = (
                self.list_directories()[name][0] if name in sample_paths_by_person else self._allocate_directory(name)
            )
            return _write_samples(directory, new_jpegs, cancel_event)

    def add_stranger(self, jpegs: Sequence[bytes]) -> str:
        """Save `jpegs` as a new known stranger (a face marked as not enrolled), and return the stranger's id."""
        with self.acquire_lock():
            stranger_sample_count = sum(map(len, self.list_strangers().values())) + len(jpegs)
            self._check_sample_limits("", person_sample_count=0, total_sample_count=stranger_sample_count)
            (self.root / STRANGERS_DIRECTORY).mkdir(0o700, exist_ok=True)
            stranger_id = secrets.token_hex(4)
            _write_samples(self.root / STRANGERS_DIRECTORY / stranger_id, jpegs)
            return stranger_id

    def rename_person(
        self,
        old_name: str,
        new_name: str,
        snapshot: Snapshot | None = None,
        before_rename: Callable[[str, str], None] | None = None,
    ) -> str:
        """Rename a person or, if another person has `new_name`, merge the two. Return the resulting name.

        `before_rename` is called with the old and the new name before any file moves, and can abort by raising.
        """
        with self.acquire_lock(snapshot):
            old_name = self.require_person(old_name)
            resolved_name = self.resolve_name(new_name)
            directories_by_name = self.list_directories()
            if resolved_name in directories_by_name and resolved_name != old_name:
                new_name = resolved_name
                merged_sample_count = len(_list_files(directories_by_name[old_name] + directories_by_name[new_name]))
                self._check_sample_limits(new_name, merged_sample_count, total_sample_count=0)
                target_directory = directories_by_name[new_name][0]
            else:
                new_name = names.validate_name(new_name)
                target_directory = self._allocate_directory(
                    new_name, replaced_directories=directories_by_name[old_name]
                )
            if before_rename and new_name != old_name:
                before_rename(old_name, new_name)
            self.invalidate_cache(old_name)
            for directory in directories_by_name[old_name]:
                if not target_directory.exists() or target_directory.samefile(directory):
                    directory.rename(target_directory)
                else:
                    _merge_directory(directory, target_directory)
            return new_name

    def remove_person(self, name: str, snapshot: Snapshot | None = None) -> str:
        """Delete a person's samples and the cache files derived from them. Return the gallery's spelling of `name`."""
        with self.acquire_lock(snapshot):
            name = self.require_person(name)
            self.invalidate_cache(name)
            for directory in self.list_directories()[name]:
                _delete_directory(directory)
            return name

    def remove_sample(self, name: str, path: Path) -> None:
        """Delete the person's sample at `path`, unless it is the user's original photo in a linked directory."""
        with self.acquire_lock():
            if path not in self.list_person_samples(name):
                raise NotFoundError(f"{name} has no such picture: {path.name}")
            parent_directories = path.relative_to(self.root).parents[:-1]
            is_in_linked_directory = any(_is_link(self.root / parent) for parent in parent_directories)
            # Only a file that `add_samples` wrote has its own digest in its name.
            if is_in_linked_directory and _parse_digest(path) != compute_digest(path.read_bytes()):
                raise UsageError(f"{path.resolve()} is an original in a linked folder; move it out of there yourself")
            self.invalidate_cache(self.require_person(name))
            path.unlink()

    def delete_samples(self, paths: Collection[Path]) -> None:
        """Delete the samples at `paths`, and each directory that becomes empty."""
        with self._lock_for_sample_removal(paths):
            for path in paths:
                path.unlink(missing_ok=True)

    def move_samples(self, paths: Collection[Path], owner: SampleOwner) -> None:
        """Move the samples at `paths` to `owner`, who is created if necessary. Delete each emptied directory."""
        if not paths:
            return
        with self._lock_for_sample_removal(paths):
            directory = self._create_owner_directory(owner, len(paths))
            for path in paths:
                shutil.move(path, _choose_destination_path(directory, path))

    def restore_samples(self, owner: SampleOwner, contents: Sequence[bytes]) -> None:
        """Save `contents` as samples of `owner`, who is created if necessary."""
        if contents:
            with self.acquire_lock():
                _write_samples(self._create_owner_directory(owner, len(contents)), contents)

    def increment_confirmation_count(self) -> int:
        """Increment the stored number of confirmed identity guesses, and return the new value."""
        with self.acquire_lock(), (self.root / CONFIRMATION_COUNT_FILE).open("ab") as counter_file:
            counter_file.write(b".")
            return counter_file.tell()

    def remove_stranger(self, stranger_id: str) -> None:
        with self.acquire_lock():
            if stranger_id not in self.list_strangers():
                raise NotFoundError(
                    f"there is no known stranger {stranger_id!r}; `livefaces people strangers` lists them"
                )
            self.invalidate_cache(_get_stranger_cache_name(stranger_id))
            _delete_directory(self.root / STRANGERS_DIRECTORY / stranger_id)

    def get_person_cache_path(self, name: str) -> Path:
        return self.cache_directory / f"person-{hashlib.sha256(name.encode()).hexdigest()[:16]}"

    def get_stranger_cache_path(self, stranger_id: str) -> Path:
        return self.get_person_cache_path(_get_stranger_cache_name(stranger_id))

    def invalidate_cache(self, *person_names: str) -> None:
        """Delete the cached model, and the feature caches of `person_names` and of people who no longer exist."""
        current_cache_paths = {
            *map(self.get_person_cache_path, self.list_directories()),
            *map(self.get_stranger_cache_path, self.list_strangers()),
        }
        valid_cache_paths = current_cache_paths - set(map(self.get_person_cache_path, person_names))
        # Match only files that livefaces writes: if the gallery is a home directory, other programs use .cache too.
        for glob_pattern in "model", "person-" + "[0-9a-f]" * 16, TEMPORARY_PREFIX + "*":
            for path in set(self.cache_directory.glob(glob_pattern)) - valid_cache_paths:
                path.unlink(missing_ok=True)

    @contextmanager
    def acquire_lock(self, snapshot: Snapshot | None = None) -> Iterator[None]:
        """Hold the inter-process write lock, after checking under it that the gallery still matches `snapshot`.

        The lock is reentrant. Readers need none, because every file is written atomically.
        """
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        self.cache_directory.mkdir(0o700, exist_ok=True)
        with FileLock(self.root / ".lock", mode=0o600, is_singleton=True):
            if snapshot and self.take_snapshot(*snapshot) != snapshot:
                raise ConcurrentChangeError(
                    f"the pictures of {' or '.join(snapshot)} changed meanwhile, so nothing was done; try again"
                )
            try:
                yield
            finally:
                self._prune_name_map()

    @contextmanager
    def _lock_for_sample_removal(self, paths: Collection[Path]) -> Iterator[None]:
        """Hold the write lock while the caller moves or deletes the photos at `paths`.

        The affected caches are invalidated beforehand, and directories that become empty are deleted afterwards.
        """
        if not paths:
            yield
            return
        with self.acquire_lock():
            sample_paths_by_cache_name = self.list_samples()
            for stranger_id, stranger_paths in self.list_strangers().items():
                sample_paths_by_cache_name[_get_stranger_cache_name(stranger_id)] = stranger_paths
            removed_paths = set(paths)
            self.invalidate_cache(
                *(
                    cache_name
                    for cache_name in sample_paths_by_cache_name
                    if not removed_paths.isdisjoint(sample_paths_by_cache_name[cache_name])
                )
            )
            yield
            for directory in {path.parent for path in paths}:
                with suppress(OSError):
                    directory.rmdir()

    def _create_owner_directory(self, owner: SampleOwner, added_count: int) -> Path:
        """Return the directory of `owner`, after checking that it has room for `added_count` more samples."""
        self._check_sample_limits(owner.name, len(self.list_owner_samples(owner)) + added_count, total_sample_count=0)
        if owner.is_stranger:
            (self.root / STRANGERS_DIRECTORY).mkdir(0o700, exist_ok=True)
            directory = self.root / STRANGERS_DIRECTORY / owner.name
        elif directories := self.list_directories().get(self.resolve_name(owner.name)):
            directory = directories[0]
        else:
            directory = self._allocate_directory(owner.name)
        directory.mkdir(0o700, exist_ok=True)
        return directory

    def _list_root_entries(self) -> list[Path]:
        return sorted(self.root.iterdir()) if self.root.exists() else []

    def _allocate_directory(self, name: str, replaced_directories: Sequence[Path] = ()) -> Path:
        """Return an unused directory path for `name`, treating `replaced_directories` as unused.

        `NAME_MAP_FILE` is updated before the caller creates the directory, so readers always find the person's name.
        """
        existing_names = (entry.name for entry in self._list_root_entries() if entry not in replaced_directories)
        directory = self.root / names.choose_directory_name(names.validate_name(name), existing_names)
        if is_ignored_file(directory):
            raise UsageError(f"{name!r} cannot be a name: it is reserved for system folders")
        self._save_name_map(self._load_name_map() | {directory.name: name})
        return directory

    def _load_name_map(self) -> dict[str, str]:
        path = self.root / NAME_MAP_FILE
        try:
            return msgspec.json.decode(path.read_bytes(), type=dict[str, str])
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError, UnicodeError:
            raise LivefacesError(f"{path} is damaged; delete it to use the folders' names") from None

    def _save_name_map(self, name_map: dict[str, str]) -> None:
        name_map = {directory_name: name for directory_name, name in name_map.items() if directory_name != name}
        if name_map != self._load_name_map():
            write_atomic(self.root / NAME_MAP_FILE, msgspec.json.encode(name_map))

    def _prune_name_map(self) -> None:
        """Remove the entries of `NAME_MAP_FILE` for directories that no longer exist."""
        existing_names = {names.normalize_name(entry.name) for entry in self._list_root_entries()}
        name_map = self._load_name_map()
        self._save_name_map(
            {directory_name: name for directory_name, name in name_map.items() if directory_name in existing_names}
        )

    def _check_sample_limits(self, name: str, person_sample_count: int, total_sample_count: int) -> None:
        if person_sample_count > MAX_SAMPLES_PER_PERSON:
            raise LivefacesError(
                f"{self.root / name}: more than the limit of {MAX_SAMPLES_PER_PERSON} pictures a person; remove some"
            )
        if total_sample_count > MAX_GALLERY_SAMPLES:
            raise LivefacesError(f"{self.root}: more than the limit of {MAX_GALLERY_SAMPLES} pictures; remove some")


def compute_digest(content: bytes) -> str:
    """Return the truncated SHA-256 of `content`, as it appears in a sample's file name."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def get_sample_digest(path: Path) -> str:
    """Return the digest of a sample: from its file name if livefaces saved it, and otherwise from its content."""
    return _parse_digest(path) if SAMPLE_NAME_PATTERN.search(path.name) else compute_digest(path.read_bytes())


def _parse_digest(path: Path) -> str:
    """Return the part of the file name of `path` where a saved sample has its digest."""
    return path.stem[-DIGEST_LENGTH:]


def _get_stranger_cache_name(stranger_id: str) -> str:
    """Return the name that identifies a known stranger's feature cache. It is never a valid person name."""
    return f"{STRANGERS_DIRECTORY}/{stranger_id}"


def _write_samples(directory: Path, jpegs: Sequence[bytes], cancel_event: Event | None = None) -> list[Path]:
    """Write `jpegs` to `directory` and return their paths. Roll back on a full disk, Ctrl-C or `cancel_event`."""
    directory.mkdir(0o700, exist_ok=True)
    for temporary_path in directory.glob(TEMPORARY_PREFIX + "*"):
        temporary_path.unlink()
    timestamp = datetime.now().strftime(TIMESTAMP_FORMAT)
    sample_paths = [
        directory / f"{timestamp}-{sample_number:02}-{compute_digest(jpeg)}.jpg"
        for sample_number, jpeg in enumerate(jpegs, 1)
    ]
    try:
        for path, jpeg in zip(sample_paths, jpegs, strict=True):
            write_atomic(path, jpeg)
            if cancel_event and cancel_event.is_set():
                raise LivefacesError("cancelled; nothing was saved")
    except BaseException:
        for path in sample_paths:
            path.unlink(missing_ok=True)
        if not any(directory.iterdir()):
            directory.rmdir()
        raise
    return sample_paths


def _merge_directory(source_directory: Path, target_directory: Path) -> None:
    """Move the files of `source_directory` into `target_directory`, dropping duplicates, and delete the source."""
    target_paths_by_digest = {
        compute_digest(path.read_bytes()): path for path in walk_files(target_directory) if not path.is_symlink()
    }
    for path in walk_files(source_directory):
        file_content = path.read_bytes()
        duplicate_path = target_paths_by_digest.get(compute_digest(file_content))
        if duplicate_path and duplicate_path.read_bytes() == file_content:
            parent_directories = path.relative_to(source_directory).parents
            if not any(_is_link(source_directory / parent) for parent in parent_directories):
                path.unlink()
        elif _is_link(source_directory):  # The originals are outside the gallery, so they are copied, not moved.
            write_atomic(_choose_destination_path(target_directory, path), file_content)
    if not _is_link(source_directory):
        for path in list(source_directory.iterdir()):
            if not path.name.startswith((TEMPORARY_PREFIX, "._", ".DS_Store")):
                shutil.move(path, _choose_destination_path(target_directory, path))
    _delete_directory(source_directory)


def _choose_destination_path(directory: Path, path: Path) -> Path:
    """Return an unused path in `directory` for the file at `path`, with the same file name if possible."""
    has_name_collision = (directory / path.name).exists(follow_symlinks=False)
    return directory / (f"{secrets.token_hex(3)}-{path.name}" if has_name_collision else path.name)


def _list_files(directories: list[Path]) -> list[Path]:
    try:
        return [path for directory in directories for path in walk_files(directory)]
    except FileNotFoundError:  # Another process has just renamed or removed the directory.
        return []


def _is_link(directory: Path) -> bool:
    return directory.is_symlink() or directory.is_junction()


def _delete_directory(directory: Path) -> None:
    """Delete `directory` recursively or, if it is a link, delete only the link."""
    if _is_link(directory):
        directory.unlink()
    else:
        shutil.rmtree(directory)
