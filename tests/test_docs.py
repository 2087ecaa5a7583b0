"""The manual's links resolve and its commands parse. commands/test_demo.py runs the commands of the first pages."""

import re
from itertools import pairwise

import pytest
from manual import PAGES, shell_commands
from running import ROOT

from unraster import commands

SOURCE_SUFFIXES = {".py", ".yaml", ".cfg", ".toml", ".sh", ".sbatch", ".html"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """Return the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Return the file and the anchor, which may be empty, of each link that stays in the repository."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def unraster_arguments(words):
    """Return what a shell command passes to `unraster`, under any launcher, or None if it runs something else."""
    for index, (word, following) in enumerate(pairwise(words)):
        if word == "unraster":
            return words[index + 1 :]
        if (word == "train.py" or word.endswith(".sbatch")) and following.startswith("--"):
            return ["train", *words[index + 1 :]]
    return None


def source_files():
    """Yield the code and configs of the top level and of its packages, scripts and tests, but not of runs or builds."""
    folders = [path.parent for path in ROOT.glob("*/__init__.py")]
    folders += [ROOT / name for name in ("benchmarks", "docs", "scripts", "tests")]
    for path in [*ROOT.iterdir(), *(path for folder in folders for path in folder.rglob("*"))]:
        if path.suffix in SOURCE_SUFFIXES:
            yield path


@each_page
def test_relative_links_and_their_anchors_exist(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in relative_links(ROOT / "README.md")}
    assert not {page.resolve() for page in PAGES if page.name != "README.md"} - linked


@each_page
def test_printed_commands_are_accepted_by_the_parser(page, monkeypatch):
    monkeypatch.setattr(commands, "run_command", lambda command: 0)  # parse, but do not run
    for words in shell_commands(page):
        if arguments := unraster_arguments(words):
            assert commands.main(arguments) == 0


def test_pages_that_source_files_name_exist():
    missing = [
        f"{file.relative_to(ROOT)}: {name}"
        for file in source_files()
        for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())
        if not (ROOT / name).exists()
    ]
    assert not missing
