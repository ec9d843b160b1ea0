"""Reads GraphSense's TagPacks, whose tags inherit what the top of the file says.

The YAML is read as nodes, which keep their lines, run no constructors, and leave 0x… as text.
"""

import re
from pathlib import Path

import yaml

from txhound.errors import InputError
from txhound.labels.label import MAX_TEXT, LabelKind
from txhound.labels.lists.entries import (
    MAX_DEPTH,
    MAX_YAML_VALUES,
    AddressList,
    ListEntry,
    kind_named,
)

_TAGS = re.compile(r"""^["']?tags["']? *:""", re.MULTILINE)
_READ = ("address", "label", "abuse", "category", "concepts", "network", "currency", "lastmod")
_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_CONCEPTS = 20


def is_tagpack(text: str) -> bool:
    return bool(_TAGS.search(text))


def read_tagpack(text: str, path: Path) -> AddressList:
    top = _fields(_parse_yaml(text, path), path)
    if not isinstance(tags := top.get("tags"), yaml.SequenceNode):
        raise InputError("the TagPack has no list of tags", path)
    header = _fields(top["header"], path) if "header" in top else {}
    inherited = _texts(header | top)
    entries = [_entry(tag, inherited | _texts(_fields(tag, path))) for tag in tags.value]
    # Not by title, which different packs share.
    source = "graphsense-" + path.stem.lower().removeprefix("graphsense-")
    return AddressList("a GraphSense TagPack", source, entries)


def _entry(tag: yaml.Node, fields: dict[str, list[str]]) -> ListEntry:
    def first(*names: str) -> str:
        return next((fields[name][0] for name in names if fields.get(name)), "")

    concepts = [word for name in ("abuse", "category", "concepts") for word in fields.get(name, [])]
    kind = kind_named(concepts)
    # A pack about a theft also tags those who were robbed.
    if "victim" in concepts:
        kind = LabelKind.BENIGN
    elif first("abuse"):
        kind = LabelKind.FRAUD
    return ListEntry(
        row=tag.start_mark.line + 1,
        address=first("address"),
        kind=kind,
        network=first("network", "currency"),
        name=first("label"),
        category=", ".join(dict.fromkeys(concepts)),
        listed_on=first("lastmod"),
    )


def _fields(node: yaml.Node | None, path: Path) -> dict[str, yaml.Node]:
    row = node.start_mark.line + 1 if node else None
    if node and node.tag == "!include":
        raise InputError("the TagPack includes another file: paste that in its place", path, row)
    if not isinstance(node, yaml.MappingNode):
        raise InputError("a TagPack has fields here, such as `address:`", path, row)
    keys = [key.value if isinstance(key, yaml.ScalarNode) else "" for key, _ in node.value]
    if "<<" in keys:
        raise InputError("merge keys (<<) are not read: write the fields out", path, row)
    if keys.count("tags") > 1 or keys.count("address") > 1:
        raise InputError("`tags` or `address` is given twice", path, row)
    return {key: value for key, (_, value) in zip(keys, node.value, strict=True)}


def _texts(fields: dict[str, yaml.Node]) -> dict[str, list[str]]:
    texts = {}
    for name in filter(fields.__contains__, _READ):
        node = fields[name]
        items = node.value[:_MAX_CONCEPTS] if isinstance(node, yaml.SequenceNode) else [node]
        words = (item.value.strip() for item in items if isinstance(item, yaml.ScalarNode))
        texts[name] = [word[:MAX_TEXT] for word in words if word not in _NULLS]
    return texts


def _parse_yaml(text: str, path: Path) -> yaml.Node | None:
    try:
        _check_yaml_size(text, path)
        root: yaml.Node | None = yaml.compose(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        row = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError(f"the YAML is not valid: {error.problem}", path, row) from error
    except yaml.YAMLError as error:
        raise InputError("the YAML has a control character", path) from error
    return root


def _check_yaml_size(text: str, path: Path) -> None:
    values = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            # A long text weighs more, or aliases could repeat it for nothing.
            sizes[event.anchor] = 1 + len(event.value) // 100
            values += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            sizes[event.anchor] = MAX_YAML_VALUES
            unfinished.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            sizes[anchor] = values - before
        if len(unfinished) > MAX_DEPTH:
            raise InputError(f"the YAML is nested deeper than the limit of {MAX_DEPTH}", path)
        if values > MAX_YAML_VALUES:
            limit = f"the limit of {MAX_YAML_VALUES:,} values"
            raise InputError(f"the YAML, with its aliases written out, is over {limit}", path)
