"""GraphSense's TagPacks: tags, each of which inherits what the top of the file says."""

import re
from pathlib import Path

import yaml

from txhound.errors import InputError
from txhound.labels.kinds import LabelKind
from txhound.labels.label import MAX_TEXT
from txhound.labels.lists.listing import Entry, Listing
from txhound.labels.lists.vocabulary import kind_named
from txhound.labels.lists.yaml_nodes import compose

_TAGS = re.compile(r"""^["']?tags["']? *:""", re.MULTILINE)
_READ = ("address", "label", "abuse", "category", "concepts", "network", "currency", "lastmod")
_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_CONCEPTS = 20


def is_tagpack(text: str) -> bool:
    return bool(_TAGS.search(text))


def read_tagpack(text: str, path: Path) -> Listing:
    top = _fields(compose(text, path), path)
    if not isinstance(tags := top.get("tags"), yaml.SequenceNode):
        raise InputError("the TagPack has no list of tags", path)
    header = _fields(top["header"], path) if "header" in top else {}
    inherited = _texts(header | top)
    entries = [
        _entry(tag.start_mark.line + 1, inherited | _texts(_fields(tag, path)))
        for tag in tags.value
    ]
    # Not by title, which different packs share.
    source = "graphsense-" + path.stem.lower().removeprefix("graphsense-")
    return Listing("a GraphSense TagPack", source, entries)


def _entry(row: int, fields: dict[str, list[str]]) -> Entry:
    def first(*names: str) -> str:
        return next((fields[name][0] for name in names if fields.get(name)), "")

    concepts = [word for name in ("abuse", "category", "concepts") for word in fields.get(name, [])]
    kind = kind_named(concepts)
    # A pack about a theft also tags those who were robbed.
    if "victim" in concepts:
        kind = LabelKind.BENIGN
    elif first("abuse"):
        kind = LabelKind.FRAUD
    return Entry(
        row,
        first("address"),
        kind,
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
