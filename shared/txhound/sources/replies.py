"""What a node sent, straight to records, with no file in between."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from txhound.chain.records import ChainBatch
from txhound.sources.formats.json_rpc import Decoder
from txhound.sources.fragments import Fragments
from txhound.sources.merging.assembly import assemble
from txhound.sources.merging.block_ranges import BlockRanges
from txhound.sources.report import ReadReport


def decode_results(results: Iterable[object]) -> Decoder:
    """Takes blocks, receipts, logs and traces in any order. Raises InputError for a bad one."""
    report, decoder = _new_decoder()
    decoder.add(list(results), row=1)
    report.raise_first_bad_row("Nothing was decoded")
    return decoder


def records_of(decoded: Sequence[Decoder]) -> ChainBatch:
    """Each call has a fixed cost, so pass many blocks at once when catching up."""
    report, joint = _new_decoder()
    fragments = Fragments()
    for decoder in decoded:
        joint.extend(decoder)
    joint.flush(fragments)
    (load,) = assemble(BlockRanges(fragments), None, report)
    return load()


def _new_decoder() -> tuple[ReadReport, Decoder]:
    report = ReadReport()
    return report, Decoder(report.begin(Path("node")), report)
