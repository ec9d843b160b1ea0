"""The manual's links lead somewhere, and it names every page, command and setting."""

import re

import pytest
import typer.main

from tests import ROOT
from txhound.settings import Settings
from txhound_services.cli.app import app

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        (path.name, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def first_table(name):
    return re.search(r"(^\|.*\n)+", prose(ROOT / "docs" / name), re.M)[0]


def first_cells(text):
    return " ".join(re.findall(r"^\| (`.*?) \|", text, re.M))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## `a --b`\n```\n# c\n```\n[1](#a---b) [2](a.md#c) [3](b.md)")

    assert broken_links(page) == [("a.md", "c"), ("b.md", "")]


def test_every_page_is_listed_in_the_readme_or_among_the_detectors():
    listed = {path for page in (README, ROOT / "docs/detectors.md") for path, _ in links(page)}

    assert set(PAGES) - listed - {README} == set()


def test_every_command_is_in_the_manual():
    table, commands = first_table("commands.md"), typer.main.get_command(app).commands

    assert set(re.findall(r"`([a-z-]+)[ `]", first_cells(table))) == set(commands)
    for group in (name for name in commands if hasattr(commands[name], "commands")):
        row = re.search(rf"^\| `{group}` \|(.*)", table, re.M)[1]
        assert set(re.findall(r"`([a-z-]+)`", row)) == set(commands[group].commands)


def test_every_setting_is_in_the_manual():
    names = re.findall(r"`(\w+)`", first_cells(prose(ROOT / "docs/settings.md")))

    assert set(names) == set(Settings.model_fields)
