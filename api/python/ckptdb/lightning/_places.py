"""Where Lightning's paths lead: to a checkpoint in a run, which is in a folder or in a bucket."""

import os
import re
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import rank_zero_only

from .. import _checkpoints, _core, _runs, _store
from .._arguments import is_url
from .._errors import UnsupportedError
from .._records import SnapshotInfo
from .._runs import BucketRun
from .._snapshot import Snapshot

FIT = "lightning.fit"
"""The same for all the checkpoints of one fit, across its resumes. Only those with the state to
resume from have it."""
_THE_LATEST = re.compile(rf"last(-v\d+)?\.ckpt|hpc_ckpt_\d+\.ckpt|{_checkpoints.STORE_NAME}")
"""What ckpt_path="last" and "hpc" lead to, and a run's store. A plug-in is told only the path."""


def try_place(path: Any) -> Path | str | None:
    """An absolute path, or a bucket's URL. None for anything else that Lightning can open."""
    if not isinstance(path, str | os.PathLike):
        return None
    text = os.fsdecode(path).removeprefix("file://")
    if not is_url(text):
        return Path(os.path.abspath(os.path.expanduser(text)))
    return text.rstrip("/") if re.match(r"(s3|gs|az)://", text) and _core.is_url(text) else None


def place_of(path: Any) -> Path | str:
    if (place := try_place(path)) is None:
        raise UnsupportedError(
            f"{str(path)!r} is neither on a file system nor in a bucket, where a store has to be"
        )
    return place


def _split(place: Path | str, folder: Path | str) -> str | None:
    """The name of `place` within `folder`, if it is there."""
    prefix = str(folder).rstrip("/") + "/"
    return str(place).removeprefix(prefix) if str(place).startswith(prefix) else None


def paths_of_savers(checkpoint: Mapping[str, Any], key: str) -> list[Path | str]:
    """From the state of each ModelCheckpoint."""
    callbacks = checkpoint.get("callbacks")
    if isinstance(callbacks, Mapping):
        states = list(callbacks.values())
    else:
        # A checkpoint of only the weights has no states, and Lightning tells a plug-in no more.
        callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
        states = [vars(each) for each in callers if isinstance(each, ModelCheckpoint)]
    paths = (state.get(key) for state in states if isinstance(state, Mapping))
    return [place for path in paths if path and (place := try_place(path))]


def run_of(place: Path | str, checkpoint: Mapping[str, Any]) -> tuple[Path | str, str]:
    """The run, and the checkpoint's name in it. The run is a ModelCheckpoint's folder, since a `/`
    in a file's name puts it in a folder of its own.
    """
    folders = sorted(paths_of_savers(checkpoint, "dirpath"), key=lambda each: -len(str(each)))
    parent = place.parent if isinstance(place, Path) else place.rpartition("/")[0]
    return next((each, name) for each in (*folders, parent) if (name := _split(place, each)))


def try_open(path: Any) -> Snapshot | None:
    """None for an ordinary checkpoint."""
    place = try_place(path)
    return None if place is None else _runs.try_open(place)


def to_load(path: Any) -> Any:
    """`path`, unless it means the latest checkpoint, and that is damaged: then its fit's newest
    sound one. A run's store in a folder gets back the checkpoints that it lacks.
    """
    _runs.wait_for_checkpoints()
    place = try_place(path)
    if isinstance(place, str):
        return _to_load_from_a_bucket(place)
    if place is None or not _checkpoints.is_store(place):
        return path
    rank_zero_only(_link_checkpoints_of)(place)
    is_the_latest = _THE_LATEST.fullmatch(place.name)
    return (
        _checkpoints.first_sound(_newest_first(place), _checkpoints.damage_at)
        if is_the_latest
        else path
    )


def _to_load_from_a_bucket(url: str) -> str:
    run, name = BucketRun.find(url) or (None, None)
    if (
        run is None
        or not (infos := run.checkpoints())
        or not _THE_LATEST.fullmatch(name or "last.ckpt")
    ):
        return url
    latest = name or list(infos)[-1]
    earlier = [each for each in infos if each != latest and _is_earlier(infos[each], infos[latest])]

    def damage_of(name: str) -> str | None:
        return _checkpoints.damage_of(lambda: run.open(name))

    sound = _checkpoints.first_sound([latest, *reversed(earlier)], damage_of)
    return url if sound == latest else run.path_of(sound)


def _link_checkpoints_of(path: Path) -> None:
    if path.name == _checkpoints.STORE_NAME and os.access(path.parent, os.W_OK):
        with _store.open(path) as store:
            _checkpoints.link_checkpoints(store, path.parent)


def _describe(latest: Path) -> SnapshotInfo | None:
    """If it is too damaged to say what it held, its run's store does."""
    if infos := _checkpoints.snapshots_in(latest):
        return infos[-1]
    run = latest.parent
    infos = _checkpoints.snapshots_in(run / _checkpoints.STORE_NAME)
    held = [
        info for info in infos if (run / _checkpoints.name_of(info)).resolve() == latest.resolve()
    ]
    return held[-1] if held else None


def _is_earlier(info: SnapshotInfo, end: SnapshotInfo) -> bool:
    """Whether it is of the same fit. A run may hold other fits too."""
    is_of_the_fit = FIT in end.properties and info.properties.get(FIT) == end.properties[FIT]
    return is_of_the_fit and info.time <= end.time and (info.step or 0) <= (end.step or 0)


def _newest_first(latest: Path) -> Iterator[Path]:
    """It, and then the earlier checkpoints of its fit."""
    yield latest
    run, end = latest.parent, _describe(latest)
    if end is None:
        return
    times = {
        folder: infos[-1].time
        for folder in {catalog.parent for catalog in run.rglob("catalog")}
        if folder.name != _checkpoints.STORE_NAME
        and not folder.samefile(latest)
        and (infos := _checkpoints.snapshots_in(folder))
        and run / _checkpoints.name_of(infos[-1]) == folder
        and _is_earlier(infos[-1], end)
    }
    yield from sorted(times, key=lambda folder: -times[folder])
