"""The Markdown pages, and the shell commands that they print."""

import re
import shlex

from running import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def code_blocks(page, language):
    """Return the text of each fenced block in this language."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def shell_commands(page):
    """Return the words of each line in the page's bash blocks, without comments."""
    lines = "".join(code_blocks(page, "bash")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]
