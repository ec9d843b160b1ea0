"""Appends what the follower saw to a recording."""

import mmap
import os
from pathlib import Path

import msgspec

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.sources.formats.recording import FORMAT_VERSION, MAGIC, Line
from txhound.sources.nodes.blocks import FetchedBlock


class BlockRecorder:
    def __init__(self, path: Path, chain: Chain) -> None:
        self._chain = chain
        try:
            self._file = path.open("a+b")
            self._file.seek(0)
        except OSError as error:
            raise InputError(f"cannot be appended to: {error.strerror or error}", path) from error
        if not (start := self._file.read(len(MAGIC))):
            return
        if not MAGIC.startswith(start):
            raise InputError("holds something other than a recording", path)
        # A follower that was killed may have left half a line.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            whole_lines = content.rfind(b"\n") + 1
        self._file.truncate(whole_lines)

    def add(self, blocks: list[FetchedBlock], settled: int) -> None:
        """They are on disk when this returns, so none that is then passed on can be missing."""
        for block in blocks:
            header, replies = block.header, msgspec.Raw(block.replies)
            line = Line(FORMAT_VERSION, self._chain, header.number, header.hash, settled, replies)
            self._file.write(msgspec.json.encode(line) + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
