"""Instances of a program's own classes: rebuilt where that is safe, and otherwise Records."""

import copy
import dataclasses
import enum
import pickle
import sys
import types
import typing

import numpy as np
import pytest
from helpers import assert_same, run_python

import ckptdb
from ckptdb.distributed._outline import Tagged


class Stage(enum.Enum):
    WARMUP = object()
    DECAY = 2


class Level(enum.IntEnum):
    LOW = 0


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Best(typing.NamedTuple):
    step: int
    stage: Stage

    class Inner(str, enum.Enum):
        NAME = "name"


@dataclasses.dataclass
class Progress:
    tokens: int
    seen: typing.Any = None


@ckptdb.register_type
@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    width: int

    def __post_init__(self):
        Settings.made.append(self.width)

    made: typing.ClassVar[list[int]] = []


@pytest.mark.parametrize(
    "value",
    [
        [Stage.WARMUP, Stage.DECAY, Level.LOW, Best.Inner.NAME],
        [Access.READ | Access.WRITE, Access(0)],
        Best(3, Stage.DECAY),
        {Stage.DECAY: 1, Level.LOW: 2, Best(1, Stage.WARMUP): 3, Settings(1): 4},
    ],
)
def test_an_enum_or_named_tuple_comes_back_if_its_class_is_imported(round_trip, value):
    assert_same(round_trip(round_trip(value)), value)


def test_a_registered_dataclass_comes_back_and_none_of_its_code_runs(round_trip):
    value = Settings(5)
    Settings.made.clear()
    assert round_trip(value) == value
    assert Settings.made == []


def test_only_a_class_that_is_all_data_is_registered_alone():
    with pytest.raises(ckptdb.UnsupportedError, match="a name and two functions"):
        ckptdb.register_type(slice)


def test_any_other_instance_is_a_record_whose_tensors_have_names(store):
    snap = store.snapshot(store.save({"progress": Progress(9, np.arange(3))}))
    found = snap.load()["progress"]
    assert type(found) is ckptdb.Record
    assert (found.type_name, found.args, found.tokens) == (f"{__name__}.Progress", (), 9)
    assert_same(found.fields, {"tokens": 9, "seen": np.arange(3)})
    assert snap.names() == ["progress/seen"]
    with pytest.raises(AttributeError, match="Progress has no field 'other'"):
        found.other  # noqa: B018


def test_a_record_can_be_copied_whatever_its_fields_are_called():
    held = ckptdb.Record("a.B", {"__deepcopy__": 1, "__setstate__": 2, "args": 3}, [4])
    assert copy.deepcopy(held) == pickle.loads(pickle.dumps(held)) == held
    assert held.args == (4,)


def test_a_program_without_the_classes_imports_none_and_saves_them_unchanged(store, tmp_path):
    (tmp_path / f"{__name__}.py").write_text("raise SystemExit('it was imported')")
    state = [Best(3, Stage.DECAY), Settings(5), {Level.LOW: Access.READ | Access.WRITE}]
    store.save(state)
    script = """
        import sys, ckptdb
        with ckptdb.open(sys.argv[1], "a") as store:
            best, settings, _ = state = store.load()
            print(type(best).__name__, best.step, best.stage.name, settings.width)
            store.save(state)
    """
    assert run_python(script, store.path, cwd=tmp_path).split() == ["Record", "3", "DECAY", "5"]
    assert_same(store.load(), state)
    assert len(store.snapshots()) == 2


def test_a_class_that_has_changed_leaves_a_record(store, monkeypatch):
    store.save([Stage.DECAY, Best(3, 4)])
    monkeypatch.setitem(globals(), "Stage", enum.Enum("Stage", "ONE OTHER"))
    monkeypatch.setitem(globals(), "Best", typing.NamedTuple("Best", [("step", int)]))
    stage, best = store.load()
    assert (stage.name, stage.value, best.fields) == ("DECAY", 2, {"step": 3, "stage": 4})


def crafted(store, monkeypatch, *parts):
    """Saves a tag, its content and its detail, whatever they are."""
    usual = ckptdb._tags.encode
    with monkeypatch.context() as patch:
        patch.setattr(ckptdb._tags, "encode", lambda v: Tagged(*parts) if v is ... else usual(v))
        store.save({"value": ...})
    return store


@pytest.mark.parametrize("name", ["lazy.Thing", "lazy.call", "os.system", "subprocess.Popen"])
@pytest.mark.parametrize("tag", ["python.object", "python.enum", "python.namedtuple"])
def test_a_stored_name_makes_nothing_run(store, monkeypatch, tag, name):
    called = []
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lazy.call = called.append
    parts = (("true",), (name, "args")) if tag == "python.namedtuple" else ({None: ("true",)}, name)
    crafted(store, monkeypatch, tag, *parts)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lazy", lazy)
        found = store.load()["value"]
    assert (type(found), found.type_name, called) == (ckptdb.Record, name, [])


@pytest.mark.parametrize(
    "parts",
    [
        ("python.defaultdict", {}, "exec"),
        ("python.deque", [1], -1),
        ("python.range", (1, 2, 0), None),
        ("python.datetime", "soon", (None, 0)),
        ("python.timedelta", (2**70, 0, 0), None),
        ("python.ZoneInfo", "../../etc/passwd", None),
        ("python.Namespace", 1, None),
        ("python.object", {1: 2}, "a.B"),
        ("python.enum", {}, None),
        ("python.namedtuple", (1, 2), ("a.B", "only")),
    ],
    ids=lambda parts: parts[0],
)
def test_a_malformed_value_is_named(store, monkeypatch, parts):
    with pytest.raises(ckptdb.UnsupportedError, match=f"{parts[0]} cannot be rebuilt"):
        crafted(store, monkeypatch, *parts).load()
