"""YAML as nodes, measured before it is built.

Nodes keep their lines, run no constructors, and leave an unquoted 0x… as text.
"""

from pathlib import Path

import yaml

from txhound.errors import InputError
from txhound.labels.lists.limits import MAX_DEPTH, MAX_YAML_VALUES


def compose(text: str, path: Path) -> yaml.Node | None:
    try:
        _measure(text, path)
        root: yaml.Node | None = yaml.compose(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        row = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError(f"the YAML is not valid: {error.problem}", path, row) from error
    except yaml.YAMLError as error:
        raise InputError("the YAML has a control character", path) from error
    return root


def _measure(text: str, path: Path) -> None:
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
