"""Where `scan` and `replay` read from: the files that are named, or else a node."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.history import files_source
from txhound.sources.source import OpenSource
from txhound_services.cli.options import check_range


def choose_source(
    paths: Sequence[Path],
    settings: Settings,
    first_block: int | None,
    last_block: int | None,
    *,
    has_node_options: bool,
    skip_bad_rows: bool,
) -> OpenSource:
    check_range(first_block, last_block)
    if paths and has_node_options:
        raise InputError("--node and --traces are for reading a node, so they go with no PATH")
    if paths:
        return files_source(paths, settings, skip_bad_rows=skip_bad_rows)
    if first_block is None or not settings.node:
        raise InputError("give a PATH, or a node and a range: --node URL --from-block N")
    from txhound.node.block_range import BlockRange

    return partial(BlockRange, settings, first_block, last_block)
