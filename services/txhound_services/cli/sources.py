"""Where `scan`, `replay` and `calibrate` read from: the files that are named, or else a node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from txhound.errors import InputError
from txhound.settings import Settings, load_settings
from txhound.sources.history import files_source
from txhound.sources.source import OpenSource
from txhound_services.cli.options import check_range


@dataclass(frozen=True)
class SourceOptions:
    paths: Sequence[Path] | None
    node: list[str] | None
    traces: bool | None
    first_block: int | None
    last_block: int | None
    skip_bad_rows: bool

    def settings(self, config: Path | None, **flags: object) -> Settings:
        return load_settings(config, node=self.node or None, traces=self.traces, **flags)

    def source(self, settings: Settings) -> OpenSource:
        check_range(self.first_block, self.last_block)
        if self.paths and (self.node or self.traces):
            raise InputError("--node and --traces are for reading a node, so they go with no PATH")
        if self.paths:
            return files_source(self.paths, settings, skip_bad_rows=self.skip_bad_rows)
        if self.first_block is None or not settings.node:
            raise InputError("give a PATH, or a node and a range: --node URL --from-block N")
        from txhound.sources.nodes.block_range import BlockRange

        return partial(BlockRange, settings, self.first_block, self.last_block)
