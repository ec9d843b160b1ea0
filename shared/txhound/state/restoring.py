"""Puts the files of a backup in `state_dir`, and destroys nothing that is there."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from txhound.errors import InputError
from txhound.settings import Settings
from txhound.state.backups import Backup, BackupStore, DamagedBackupError, name_for_now
from txhound.state.checkpoints import is_in_use, sync_folder
from txhound.state.database import StorageError
from txhound.state.inventory import (
    BUNDLES_FOLDER,
    home_of,
    log_beside,
    rows_in,
    scratch_folder,
    snapshots_in,
    sqlite_files_in,
)
from txhound.state.snapshots import folder_beside


def restore(
    settings: Settings,
    choices: dict[BackupStore, list[str]],
    *,
    force: bool,
    on_note: Callable[[str], None],
) -> list[Backup]:
    """Restore the first whole backup among each store's names, and return those backups.

    Nothing changes until all are fetched and verified. With `force`, what is in the way is moved to
    a new folder in `state_dir`.
    """
    stream, parts = settings.state_dir / settings.stream, [store.part for store in choices]
    with scratch_folder(settings) as scratch:
        _refuse_in_use(stream, parts)
        if not force:
            _refuse_existing(path for part in parts for path in snapshots_in(stream, part))
        backups, moves = [], dict[Path, Path]()
        for store, names in choices.items():
            backups.append(_fetch_whole(store, names, folder := scratch / store.part, on_note))
            moves |= _moves(settings, store.part, folder, on_note)
        _refuse_in_use(stream, parts)
        # A service that found no state may have left a folder with nothing of worth in it.
        in_the_way = [home for home in moves if home.exists()]
        if not force:
            _refuse_existing(home for home in in_the_way if home.is_file())
        aside = settings.state_dir / "_replaced" / name_for_now()
        # A snapshot leaves first and arrives last, so a crash leaves none without its database.
        for home in reversed(in_the_way):
            _move(home, aside / home.relative_to(settings.state_dir))
        if in_the_way:
            on_note(f"what was there before is now in {aside}")
        for home, fetched in moves.items():
            if fetched.exists():
                _move(fetched, home)
    return backups


def _fetch_whole(
    store: BackupStore, names: Sequence[str], folder: Path, on_note: Callable[[str], None]
) -> Backup:
    for name in names:
        try:
            store.fetch(backup := store.read(name), folder)
        except DamagedBackupError as error:
            if name == names[-1]:
                raise
            on_note(f"warning: passing over the backup {name}: {error}")
            shutil.rmtree(folder, ignore_errors=True)
        else:
            break
    for path in folder.rglob("*/"):
        sync_folder(path)
    return backup


def _moves(
    settings: Settings, part: str, folder: Path, on_note: Callable[[str], None]
) -> dict[Path, Path]:
    """Map each place in `state_dir` that must change to its new content, which may not exist."""

    def home(path: Path) -> Path:
        return home_of(settings, path.relative_to(folder).as_posix())

    paths = [it for it in folder.glob(f"{BUNDLES_FOLDER}/*") if not _holds_all(home(it), it)]
    for path in sqlite_files_in(folder, part):
        if _is_as_late(home(path), path):
            on_note(f"{home(path)} stays, as it is sound and no older than the backup")
        else:
            # SQLite would apply the old file's journal to the new one.
            paths += [path.with_name(f"{path.name}{end}") for end in ("-journal", "-wal", "")]
    for path in snapshots_in(folder, part):
        log = log_beside(path)
        paths += [folder_beside(path), log.with_name(f"{log.name}-journal"), log, path]
    return {home(path): path for path in paths}


def _holds_all(local: Path, bundle: Path) -> bool:
    return all(
        (own := local / file.name).is_file() and own.read_bytes() == file.read_bytes()
        for file in bundle.iterdir()
    )


def _is_as_late(local: Path, fetched: Path) -> bool:
    """Labels and the record of forwarded findings only grow, and do not depend on a snapshot."""
    needed = rows_in(fetched)
    try:
        return local.exists() and rows_in(local) >= needed
    except StorageError:
        return False


def _refuse_in_use(stream: Path, parts: Sequence[str]) -> None:
    for part in parts:
        # A service that has saved nothing yet has only its folder.
        for folder in (*stream.glob(f"{part}/*.npz.d"), *stream.glob(f"follow-{part}.npz.d")):
            if is_in_use(snapshot := folder.with_suffix("")):
                raise InputError("a running service uses this state: stop it first", snapshot)


def _refuse_existing(paths: Iterable[Path]) -> None:
    if path := next(iter(paths), None):
        raise InputError("there is state here already: give --force to move it aside", path)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
    sync_folder(target.parent)
