"""show, diff, du and report, against NumPy and the file system."""

import json
import re
from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import pytest
import torch
from helpers import files_of, run_command

import ckptdb

pytestmark = pytest.mark.each_place

EVIL = "</title><script>alert(1)</script>\"'&amp;\x1b[2J\u202e{}"


def run_json(*arguments):
    return json.loads(run_command(*arguments, "--json").stdout)


def as_floats(values):
    return np.array(values, object).astype(float)


def test_show_gives_statistics_of_a_tensor_larger_than_one_piece(store):
    table = np.random.default_rng(0).normal(1e6, 1, (2200, 2000))
    table[5, :4] = [np.nan, np.inf, -np.inf, np.nan]
    store.save({"model": {"table": table}})
    finite = table[np.isfinite(table)]
    shown = run_json("show", store.path, "model/table")
    assert shown["values"] is None
    assert shown["statistics"] == {
        "count": table.size,
        "min": finite.min(),
        "max": finite.max(),
        "mean": pytest.approx(finite.mean(), rel=1e-12),
        "std": pytest.approx(finite.std(), rel=1e-9),
        "zeros": 0,
        "nan": 2,
        "inf": 2,
    }


def test_show_slices_as_numpy_does(store):
    cube = np.arange(24).reshape(2, 3, 4) + 2**62
    store.save({"cube": cube, "odd[0]": np.float32([1.5]), "one": np.array(True)})
    for text in ["1", "-1, ::2", "..., 1:", "0, 1, 2", ":, -2:9, 3", "[1,]", "1, ..., -4"]:
        expected = eval(f"cube[{text.strip('[]')}]")
        shown = run_json("show", store.path, "cube", f"--slice={text}")
        assert shown["values"] == expected.tolist()
        assert shown["statistics"]["count"] == expected.size
    assert run_json("show", store.path, "cube[1, 2]")["values"] == cube[1, 2].tolist()
    assert run_json("show", store.path, "cube[1:1]")["statistics"]["min"] is None
    assert run_json("show", store.path, "odd[0]")["values"] == [1.5]
    assert run_json("show", store.path, "one")["values"] is True
    for text, status in [("2", 1), ("0,0,0,0", 1), ("a", 2), ("::-1", 2), ("1,,2", 2)]:
        assert run_command("show", store.path, "cube", "--slice", text, status=status).stderr


def test_show_lays_out_a_corner(store):
    store.save({"w": np.arange(70, dtype=np.float32).reshape(7, 10)})
    lines = run_command("show", store.path, "w").stdout.splitlines()
    assert lines[0] == "w in snapshot 1: float32 [7, 10], 280 B"
    assert lines[3].split() == ["70", "0", "69", "34.5", "20.2052", "1", "0", "0"]
    assert lines[5:7] == ["[[ 0   1   2   3   4   5  ...]", " [10  11  12  13  14  15  ...]"]
    assert lines[-1] == " ...]"


def test_show_reads_every_code_of_every_small_dtype(store):
    names = [name for name in dir(ml_dtypes) if re.fullmatch(r"b?float\d.*|u?int\d", name)]
    state = {}
    for dtype in [np.float16, np.int8, np.uint16, *(getattr(ml_dtypes, name) for name in names)]:
        info = ml_dtypes.finfo if "float" in dtype.__name__ else ml_dtypes.iinfo
        codes = np.arange(2 ** info(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}")
        state[dtype.__name__] = codes.view(dtype)
    store.save(state)
    for name, array in state.items():
        shown = run_json("show", store.path, name, "--slice", ":")["values"]
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(as_floats(shown), array.astype(float), err_msg=name)


def test_show_reads_items_that_hold_several_numbers(store):
    packed = torch.tensor([0x21, 0xF7], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    store.save({"c": np.complex64([1 + 2j]), "p": packed})
    assert run_json("show", store.path, "c")["values"] == [[1, 2]]
    assert run_json("show", store.path, "p")["values"] == [[0.5, 1], [6, -6]]


def test_show_prints_the_tree(store):
    weight, groups = np.ones((2, 3), np.float16), [{"lr": 0.5, "betas": (0.9, 0.99)}]
    store.save({"model": {"w": weight, "head": weight}, "groups": groups, "same": groups, 3: {1}})
    assert run_command("show", store.path).stdout.splitlines() == [
        "NAME       VALUE",
        "model/",
        "  w        float16 [2, 3], 12 B",
        "  head     float16 [2, 3], 12 B, tied to model/w",
        "groups/",
        "  0/",
        "    lr     0.5",
        "    betas  (0.9, 0.99)",
        "same       the same as groups",
        "3          python.set [1]",
    ]
    assert run_json("show", store.path, "same")["tree"] == [{"lr": 0.5, "betas": [0.9, 0.99]}]


def test_a_mistyped_name_suggests_the_nearest(store):
    store.save({"model": {"wte.weight": np.ones(1), "wpe.weight": np.ones(1)}}, tag="warmup")
    for arguments, meant in [
        (["show", "model/wte.wieght"], "model/wte.weight"),
        (["show", "wpe.weight"], "model/wpe.weight"),
        (["show", "modle"], "model"),
        (["ls", "--at", "Warm-up"], "warmup"),
        (["diff", "mian"], "main"),
        (["log", "--branch", "mai"], "main"),
        (["tag", "warmups", "--delete"], "warmup"),
    ]:
        error = run_command(arguments[0], store.path, *arguments[1:], status=1).stderr
        assert f"did you mean '{meant}'?" in error
    assert "did you mean" not in run_command("show", store.path, "optimizer", status=1).stderr
    with pytest.raises(ckptdb.NotFoundError, match=r"did you mean 'model/wte\.weight'"):
        store.snapshot().tensor("wte.weight")


def test_diff(store):
    before = np.random.default_rng(0).standard_normal((3000, 3000), np.float32)
    after = before.copy()
    after[::4] *= 1.5
    same = np.ones(3)
    old = {
        "w": before,
        "same": same,
        "gone": same + 1,
        "cast": same,
        "bad": np.array([1, np.nan, 2, 0]),
    }
    store.save(old)
    bad = np.array([np.nan, np.nan, -np.inf, -0.0])
    store.save({"w": after, "same": same, "new": same, "cast": same.astype("f4"), "bad": bad})

    found = run_json("diff", store.path)
    assert found == run_json("diff", store.path, "1", "main")
    assert (found["added"], found["removed"], found["unchanged"]) == (["new"], ["gone"], 1)
    bad, cast, moved = found["changed"]
    assert (bad["new_nan"], bad["new_inf"], bad["elements_changed"]) == (1, 1, 3)
    assert (cast["before"]["dtype"], cast["after"]["dtype"]) == ("float64", "float32")
    change = after.astype(float) - before
    assert moved["share_changed"] == (after != before).mean()
    assert moved["largest_change"] == np.abs(change).max()
    assert moved["relative_change"] == pytest.approx(
        np.linalg.norm(change) / np.linalg.norm(before.astype(float))
    )
    text = run_command("diff", store.path, "--include", "bad", "--include", "gone").stdout
    assert "1 new NaN, 1 new inf" in text
    assert "1 tensor changed, 0 added, 1 removed, 0 unchanged; 1 with new NaN" in text
    assert (
        "no snapshot comes before 1" in run_command("diff", store.path, "--at=1", status=1).stderr
    )
    run_command("diff", store.path, "1", "2", "2", status=2)


@pytest.mark.folder_only
def test_du_accounts_for_every_byte_and_foretells_a_delete(store):
    random = np.random.default_rng(0)
    frozen = random.standard_normal(2**17)
    for _ in range(3):
        state = {"model": frozen, "optimizer": random.standard_normal(2**16), "zero": np.zeros(99)}
        store.save(state, attachments={"a.txt": "hello"})

    def bytes_on_disk():
        return sum(map(len, files_of(store.path).values()))

    usage = run_json("du", store.path)
    assert usage["stored"] == bytes_on_disk()
    assert usage["keys"]["model"] == {"logical": 3 * 2**20, "stored": 2**20}
    assert usage["kinds"]["shared"]["logical"] == 2 * (2**20 + 5)
    assert usage["kinds"]["zero"] == {"logical": 3 * 792, "stored": 0}
    assert [each["adds"] for each in usage["snapshots"]] == [2**20 + 2**19 + 5, 2**19, 2**19]
    assert run_json("du", store.path, "--at", "2")["stored"] == usage["snapshots"][1]["needs"]

    def bytes_in_folders():
        return sum(path.stat().st_size for path in store.path.glob("s*/*"))

    for number in (2, 1):
        frees = run_json("du", store.path)["snapshots"][number - 1]["frees"]
        before = bytes_in_folders()
        assert run_json("delete", store.path, number) == {"removed": [number]}
        assert before - bytes_in_folders() == frees
    assert run_json("du", store.path)["kinds"]["dead"]["stored"] >= 2**19
    store.compact()
    usage = run_json("du", store.path)
    assert (usage["kinds"]["dead"]["stored"], usage["stored"]) == (0, bytes_on_disk())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report(store, tmp_path):
    ones = np.ones(4)
    for step, (scale, loss) in enumerate([(1, 2.0), (1.5, np.nan), (np.inf, 1.0)]):
        model = {"a.weight": ones * scale, "a.bias": ones * 0, "frozen": ones}
        store.save({"model": model, "other": ones * step}, step=step, properties={"loss": loss})
    path = tmp_path / "page.html"
    found = run_json("report", store.path, path)
    assert [layer["name"] for layer in found["layers"]] == ["model/a", "model/frozen"]
    assert [layer["relative_changes"][0] for layer in found["layers"]] == [0.5, 0]
    page = Page(path)
    assert next(a["aria-label"] for tag, a in page.elements if tag == "svg") == "loss"
    marked = [tag for tag, attributes in page.elements if attributes.get("class") == "bad"]
    assert marked == ["circle", "i", "td"]
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)
    assert run_json("report", store.path, "-o", path, "--columns", "1")["compared"] == [1, 3]
    assert "File exists" in run_command("report", store.path, __file__, status=1).stderr


def test_names_and_properties_stay_text(store, tmp_path):
    for value in (1, 2):
        state = {EVIL: {EVIL: np.full(2, value), "note": EVIL}}
        store.save(state, properties={EVIL: value, "note": EVIL}, branch=EVIL, tag=EVIL + "t")
    store.branch("main", EVIL)
    path = tmp_path / "page.html"
    run_command("report", store.path, path, "--branch", EVIL)
    page = Page(path)
    assert "script" not in {tag for tag, _ in page.elements}
    assert page.text.count(EVIL.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")) >= 5
    for arguments in (["show"], ["diff"], ["du"], ["copy", tmp_path / "copy"]):
        output = run_command(arguments[0], store.path, *arguments[1:]).stdout
        assert "[2J\\u202e" in output
        assert "\x1b" not in output


def test_every_command_has_examples_and_json_and_takes_an_empty_store(store, tmp_path):
    listing = run_command("--help").stdout.split("Subcommands:")[1]
    commands = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert len(commands) == 17
    for command in commands:
        text = run_command(command, "--help").stdout
        assert f"Examples:\n  ckptdb {command} " in text
        assert "--json" in text
    for arguments in (["du"], ["compact"], ["copy", tmp_path / "c"], ["report", tmp_path / "r"]):
        assert run_json(arguments[0], store.path, *arguments[1:])
