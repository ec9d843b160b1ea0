"""Damages good files and a node's good replies at random, and demands a result or a clear error.

`python -m tests.library.sources.fuzzing CASES [SEED]` runs it at length. A case is named by its
seed, so a failure can be run again.
"""

import copy
import faulthandler
import gzip
import io
import json
import random
import re
import resource
import sys
import tempfile
import traceback
import zipfile
from contextlib import suppress
from pathlib import Path

from tests.library.sources.exports import write
from tests.library.sources.invented_history import invented_history
from tests.library.sources.nodes.conftest import FollowerClient, a_pool
from tests.library.sources.nodes.fake_node import FakeNode, Http
from tests.library.sources.nodes.test_belief import ONLY_LOGS, TRACER, at_the_present, with_totals
from tests.library.sources.test_every_layout import LAYOUTS, OWN, files_of
from txhound.errors import InputError
from txhound.sources.history import read_history
from txhound.sources.nodes.blocks import records_in

HANG_SECONDS = 120
MOST_MEGABYTES = 1000
"""For the whole process, whose inputs are all small."""

CELLS = [
    *("", " ", "-1", "0", "0x", "0X0", "1e999", "1e-999", "nan", "inf", "1,2.3", "9" * 90, "null"),
    *("0x" + "f" * 64, "0x" + "0" * 40, "0x" + "f" * 999, "4294967295", "18446744073709551616"),
    *("[1 2]", "1/2/2024 1:00", "2100-01-01 00:00:00", "true", "ERC-1155", "native", "internal"),
    *("\u0663", "\u202e\x1b[2J", "=1+1", "ETH", "bsc", "suicide", "create", '"', "\n", "\0"),
]
VALUES = [
    *CELLS,
    None,
    True,
    -1,
    0,
    2**64,
    2**256,
    1.5,
    [],
    {},
    [[]],
    [None],
    {"value": {}},
    [0] * 2000,
]
CELL = re.compile(rb'[^,;\n"<>{}\[\]:]+')


def damaged_value(value, chance):
    """Return a copy of some JSON with one part, at any depth, replaced, removed or repeated."""
    value = copy.copy(value)
    if not (isinstance(value, list | dict) and value) or chance.random() < 0.07:
        return copy.deepcopy(chance.choice(VALUES))
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (draw := chance.random()) < 0.12:
        del value[key]
    elif draw < 0.2 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = damaged_value(value[key], chance)
    return value


def damaged_bytes(content, chance):
    at, cells = chance.randrange(len(content) + 1), list(CELL.finditer(content))
    if (draw := chance.random()) < 0.7 and cells:
        cell = chance.choice(cells)
        new = chance.choice([chance.choice(CELLS).encode(), chance.choice(cells)[0]])
        return content[: cell.start()] + new + content[cell.end() :]
    if draw < 0.8:
        return content[:at] + content[at + chance.choice([1, 30, len(content)]) :]
    if draw < 0.9:
        return content[:at] + content[chance.randrange(len(content) + 1) :]
    return content[:at] + chance.randbytes(1) + content[at + 1 :]


def damaged_file(name, content, chance):
    if name.endswith((".json", ".jsonl")) and chance.random() < 0.6:
        with suppress(ValueError):
            lines = damaged_value(list(map(json.loads, content.splitlines())), chance)
            return "\n".join(
                map(json.dumps, lines if isinstance(lines, list) else [lines])
            ).encode()
    if name.endswith(".xlsx") and chance.random() < 0.8:
        with suppress(Exception), zipfile.ZipFile(io.BytesIO(content)) as old:
            parts, packed = {it: old.read(it) for it in old.namelist()}, io.BytesIO()
            target = chance.choice(
                [it for it in parts if it.startswith("xl/") and "theme" not in it]
            )
            with zipfile.ZipFile(packed, "w") as new:
                for part, text in (parts | {target: damaged_bytes(parts[target], chance)}).items():
                    new.writestr(part, text)
            return packed.getvalue()
    return damaged_bytes(content, chance)


def check_printable(*lines):
    assert all(line.isprintable() for line in lines), ascii(lines)


class FileFuzz:
    def __init__(self, folder):
        self._folder, records = folder, invented_history(folder)
        self._layouts = [
            {
                file.replace("/", "-"): write(folder / "clean" / file, rows).read_bytes()
                for file, rows in files_of(name, records).items()
            }
            for name in LAYOUTS
        ]
        with FakeNode() as node:
            (block,), (receipts,) = with_totals(node).blocks.values(), node.receipts.values()
        self._layouts.append({"node.json": f"{json.dumps(block)}\n{json.dumps(receipts)}".encode()})

    def run(self, seed):
        """Return whether the damaged files could still be read."""
        chance = random.Random(seed)
        files = dict(self._layouts[seed % len(self._layouts)])
        name = chance.choice(list(files))
        for _ in range(chance.choice([1, 1, 2, 6])):
            files[name] = damaged_file(name, files[name], chance)
        if chance.random() < 0.05:
            files[name] = damaged_bytes(gzip.compress(files[name], mtime=0), chance)
        if chance.random() < 0.2:
            files |= {f"other-{file}": it for file, it in chance.choice(self._layouts).items()}
        paths = [write(self._folder / "case" / file, content) for file, content in files.items()]
        options = {
            "skip_bad_rows": chance.random() < 0.6,
            "memory_rows": chance.choice([20, 999, 999]),
        }
        try:
            history = read_history(paths, layouts=OWN, **options)
        except InputError as error:
            check_printable(error.cause, *getattr(error, "__notes__", ()))
            return False
        for table in history.records.tables:
            table.validate(full=True)
            assert not any(table[it.name].null_count for it in table.schema if not it.nullable)
        check_printable(*history.notes)
        return True


class NodeFuzz:
    def __init__(self, node):
        self._node = at_the_present(with_totals(node))

    def run(self, seed):
        """Return whether the block was still delivered, once one of the replies was damaged."""
        chance, node = random.Random(seed), self._node
        (block,) = node.blocks.values()
        call = {"type": "CALL", "from": block["transactions"][0]["from"], "to": "0x" + "1" * 40}
        traces = [
            {"txHash": it["hash"], "result": call | {"calls": [call | {"value": "0x1"}]}}
            for it in block["transactions"]
        ]
        node.faults = {TRACER: lambda _: traces} | chance.choice(
            [{}, {}, ONLY_LOGS, dict([*ONLY_LOGS.items()][:1])]
        )
        calls_before = iter(range(chance.randrange(7)))

        def answer(request):
            if next(calls_before, None) is not None:
                return None
            node.on_request = lambda _: None
            right = (
                list(map(node.answer, request))
                if isinstance(request, list)
                else node.answer(request)
            )
            if (draw := chance.random()) < 0.15:
                return Http(
                    chance.choice([200, 400, 403, 500]),
                    damaged_bytes(json.dumps(right).encode(), chance),
                )
            if draw < 0.25:
                right = {
                    "id": 0,
                    "error": {"code": -32005, "message": "x", "data": {"backoff_seconds": 0}},
                }
            if draw < 0.4 or isinstance(right, list) or "result" not in right:
                return Http(body=json.dumps(damaged_value(right, chance)).encode())
            return right | {"result": damaged_value(right["result"], chance)}

        node.on_request = answer
        try:
            blocks = FollowerClient(a_pool(node, traces=True, node_attempts=1)).poll().blocks
            return bool(blocks and records_in(blocks).rows)
        except InputError as error:
            check_printable(error.cause)
            return False


def failures_of(fuzz, seeds):
    """Return how many cases were still read, and each crash. A hang ends the process."""
    read, crashes = 0, {}
    for seed in seeds:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
        try:
            read += fuzz.run(seed)
        except KeyboardInterrupt:
            raise
        except BaseException:  # Polars' panic is no Exception.
            crashes[seed] = traceback.format_exc(-3)
    faulthandler.cancel_dump_traceback_later()
    return read, crashes


def main(cases, first_seed=0):
    seeds, has_failed = range(first_seed, first_seed + cases), False
    with tempfile.TemporaryDirectory() as folder, FakeNode() as node:
        for fuzz in (FileFuzz(Path(folder)), NodeFuzz(node)):
            read, crashes = failures_of(fuzz, seeds)
            print(f"{type(fuzz).__name__}: {read} of {cases} were read, {len(crashes)} crashed")
            for crash, seed in {crash: seed for seed, crash in crashes.items()}.items():
                print(f"seed {seed}: {crash}")
            has_failed |= bool(crashes) or not 0 < read < cases
    megabytes = _peak_megabytes()
    print(f"Peak memory: {megabytes} MB, of {MOST_MEGABYTES} at most")
    return int(has_failed or megabytes > MOST_MEGABYTES)


def _peak_megabytes():
    # On Linux, ru_maxrss would begin at the size of the process that started this one.
    if (status := Path("/proc/self/status")).exists():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) // 1000
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 10**6


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
