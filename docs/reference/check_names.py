"""Fails if the reference in the given folder lacks a public name that tests/interface lists."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

INTERFACE = Path(__file__).parents[2] / "tests/interface"


def listed(name: str) -> list[str]:
    return (INTERFACE / name).read_text().splitlines()


def missing_python_names(built: Path) -> Iterator[str]:
    pages = "".join(page.read_text() for page in built.glob("*.html"))
    anchors = re.findall(r'<dt class="sig sig-object py" id="([\w.]+)"', pages)
    # The list has no module for the classes that are only ever returned.
    found = {*anchors, *(re.sub(r"^ckptdb\._\w+\.", "", anchor) for anchor in anchors)}
    for line in listed("python.txt"):
        # The arguments of __init__ are shown beside the name of its class.
        name = re.split(r"[ (]", line)[0].removesuffix(".__init__")
        if name not in found:
            yield name


def missing_c_names(built: Path) -> set[str]:
    found = {name.text for name in ElementTree.parse(built / "native.tag").iter("name")}
    declared = " ".join(listed("c_declarations.txt") + listed("c_symbols.txt"))
    return set(re.findall(r"\bckptdb_\w+", declared, re.IGNORECASE)) - found


def missing_flags(built: Path) -> Iterator[str]:
    page = (built / "commands.html").read_text()
    sections = dict(re.findall(r'<section id="(ckptdb-[\w-]+)">((?:(?!<section).)*)', page, re.S))
    for program, verb, *flags in map(str.split, listed("commands.txt")):
        found = re.findall(r"--?[a-z][a-z-]*", sections.get(f"{program}-{verb}", ""))
        yield from (f"{program} {verb} {flag}" for flag in flags if flag not in found)


def main() -> None:
    built = Path(sys.argv[1])
    missing = [*missing_python_names(built), *missing_c_names(built), *missing_flags(built)]
    if missing:
        sys.exit("The reference lacks:\n  " + "\n  ".join(missing))


if __name__ == "__main__":
    main()
