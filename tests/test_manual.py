"""Checks that what the manual names exists, and that it names every page, command and setting."""

import re
from itertools import product

import pytest
import typer.main

from tests import ROOT
from txhound.rules.registry import RULES
from txhound.settings import Settings
from txhound_services.cli.app import build_app

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
DETECTORS = ROOT / "docs/detectors.md"
SOURCE_FOLDERS = "shared", "services", "training", "deploy", "tests"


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


def code_in(page):
    """Return each line of the page's shell examples, and each span of inline code."""
    examples = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    lines = "".join(examples).replace("\\\n", " ").splitlines()
    return [line.partition(" #")[0] for line in lines] + re.findall(r"`([^`]+)`", prose(page))


def flags_of(command):
    """Return the flags of a command, with those of its subcommands."""
    own = {flag for param in command.params for flag in (*param.opts, *param.secondary_opts)}
    return own.union({"--help"}, *map(flags_of, getattr(command, "commands", {}).values()))


@pytest.fixture(scope="module")
def program():
    return typer.main.get_command(build_app())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## `a --b`\n```\n# c\n```\n[1](#a---b) [2](a.md#c) [3](b.md)")

    assert broken_links(page) == [("a.md", "c"), ("b.md", "")]


def test_every_page_is_in_the_readmes_index():
    assert set(PAGES) - {path for path, _ in links(README)} == {README}


def test_every_link_from_the_source_to_the_manual_resolves():
    files = [ROOT / name for name in ("Makefile", "docker-compose.yml", ".env.example")]
    for folder, suffix in product(SOURCE_FOLDERS, ("py", "yml", "json", "conf")):
        files += (ROOT / folder).rglob(f"*.{suffix}")
    text = " ".join(file.read_text(encoding="utf-8") for file in files)
    targets = set(re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", text))

    assert ("docs/runbook.md", "txhoundbehind") in targets
    assert [path for path, _ in targets if not (ROOT / path).exists()] == []
    assert [anchor for path, anchor in targets if anchor not in {"", *anchors(ROOT / path)}] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_path_and_make_target_that_a_page_names_exists(page):
    code = "\n".join(code_in(page))
    paths = re.findall(rf"(?<![\w/])(?:{'|'.join(SOURCE_FOLDERS)})/[\w./-]*", code)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)

    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert set(re.findall(r"^make ([a-z-]+)", code, re.M)) <= set(targets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_uses_a_command_and_flags_that_exist(page, program):
    for name, arguments in re.findall(r"^txhound ([a-z-]+)(.*)", "\n".join(code_in(page)), re.M):
        assert set(re.findall(r"--[a-z-]+", arguments)) <= flags_of(program.commands[name]), name


def test_every_rule_has_a_section_that_names_its_options():
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", prose(DETECTORS), re.M | re.S))

    for rule in RULES:
        named = re.findall(r"`(\w+)`", sections["Options"] + sections[rule.name])
        assert set(rule.options_type.model_fields) <= set(named), rule.name


def test_every_command_is_in_the_manual(program):
    table, commands = first_table("commands.md"), program.commands

    assert set(re.findall(r"`([a-z-]+)[ `]", first_cells(table))) == set(commands)
    for group in (name for name in commands if hasattr(commands[name], "commands")):
        row = re.search(rf"^\| `{group}` \|(.*)", table, re.M)[1]
        assert set(re.findall(r"`([a-z-]+)`", row)) == set(commands[group].commands)


def test_every_setting_is_in_the_manual():
    names = re.findall(r"`(\w+)`", first_cells(prose(ROOT / "docs/settings.md")))

    assert set(names) == set(Settings.model_fields)
