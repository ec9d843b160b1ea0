"""Decides which chain a history is of, by what its files state and by what their rows show.

A chain id, a chain's name or a coin's symbol is a statement. Well-known tokens, and the numbers of
blocks on their dates, are evidence, which chooses among the chains that the statements allow.
"""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.addresses import ZERO_ADDRESS
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.networks import NETWORKS, Chain, Network
from txhound.errors import InputError
from txhound.sources.report import ReadReport, RowOrigin, quoted

_TOLERANCE_SECONDS = 30 * DAY_SECONDS
_FITTING_SHARE = 0.9

_Integers = NDArray[np.int64]


def dated_blocks(network: Network) -> tuple[_Integers, _Integers]:
    """Return the numbers and the Unix times of a chain's `block_dates`."""
    seconds = np.array(list(network.block_dates.values()), "datetime64[s]").astype(np.int64)
    return np.array(list(network.block_dates), np.int64), seconds


def along_line(x: _Integers, known_x: _Integers, known_y: _Integers) -> NDArray[np.float64]:
    """Interpolate between two known points or more, and go straight on past the last."""
    slope = (known_y[-1] - known_y[-2]) / (known_x[-1] - known_x[-2])
    values: NDArray[np.float64] = np.interp(x, known_x, known_y)
    values += slope * np.maximum(x - known_x[-1], 0)
    return values


class ChainEvidence:
    """Counts, for each chain, the rows of its well-known tokens and the blocks that fit it."""

    def __init__(self) -> None:
        self._token_rows: Counter[Chain] = Counter()
        self._blocks = 0
        self._fitting: Counter[Chain] = Counter()
        self._unreached: Counter[Chain] = Counter()

    def add_tokens(self, addresses: pa.ChunkedArray) -> None:
        for chain, network in NETWORKS.items():
            known = pa.array(network.assets.keys() - {ZERO_ADDRESS}, addresses.type)
            self._token_rows[chain] += pc.sum(pc.is_in(addresses, known), min_count=0).as_py()

    def add_blocks(self, numbers: _Integers, seconds: _Integers) -> None:
        self._blocks += len(numbers)
        for chain, network in NETWORKS.items():
            if not network.block_dates:
                continue
            known_numbers, known_seconds = dated_blocks(network)
            expected = along_line(numbers, known_numbers, known_seconds)
            # After its last dated block, a chain may have changed its pace.
            tolerance = _TOLERANCE_SECONDS + np.maximum(expected - known_seconds[-1], 0) / 2
            fits = (np.abs(seconds - expected) <= tolerance) & (numbers >= known_numbers[0])
            is_far_ahead = numbers > 2 * along_line(seconds, known_seconds, known_numbers)
            self._fitting[chain] += int(fits.sum())
            self._unreached[chain] += int((is_far_ahead & (seconds > known_seconds[0])).sum())

    def by_tokens(self) -> set[Chain]:
        most = max(self._token_rows.values(), default=0)
        return {chain for chain, rows in self._token_rows.items() if rows and rows == most}

    def by_blocks(self) -> set[Chain]:
        return self._of_most_blocks(self._fitting)

    def has_not_reached(self, chain: Chain) -> bool:
        """Return whether the blocks' numbers are far above those that the chain had at the time."""
        return chain in self._of_most_blocks(self._unreached)

    def favoured(self) -> list[Chain]:
        """Return the chains that both kinds of evidence point to, or else that either does."""
        tokens, blocks = self.by_tokens(), self.by_blocks()
        return [chain for chain in NETWORKS if chain in (tokens & blocks or tokens | blocks)]

    def reasons_for(self, chain: Chain) -> str:
        kinds = {"its tokens": self.by_tokens(), "its blocks' numbers and dates": self.by_blocks()}
        return " and ".join(reason for reason, chains in kinds.items() if chain in chains)

    def _of_most_blocks(self, counts: Counter[Chain]) -> set[Chain]:
        return {chain for chain, count in counts.items() if count > _FITTING_SHARE * self._blocks}


def choose_chain(
    statements: dict[int | str, RowOrigin],
    evidence: ChainEvidence,
    expected: Chain | None,
    report: ReadReport,
) -> Chain | None:
    """Return the chain that the data names or shows, if any, and note or refuse a contradiction."""
    stated = _stated_chains(statements, expected, report)
    possible = stated or list(NETWORKS)
    assumed, favoured = expected or possible[0], evidence.favoured()
    named = assumed if stated else None
    title = NETWORKS[assumed].title
    if assumed in favoured:
        return named
    if not favoured:
        if evidence.has_not_reached(assumed):
            report.note(
                f"warning: {title} had not reached these blocks on their dates, so this may be "
                "another chain's data: name it with --chain"
            )
        return named
    other = next((chain for chain in favoured if chain in possible), favoured[0])
    finding = f"this is {NETWORKS[other].title} data, by {evidence.reasons_for(other)}"
    if other in possible and len(set(favoured) & set(possible)) == 1:
        if expected is None:
            report.note(f"{finding}, so it is read as such")
            return other
        # One kind of evidence alone can mislead, as a fork has the tokens of its origin.
        if other in evidence.by_blocks() and (
            other in evidence.by_tokens() or evidence.has_not_reached(expected)
        ):
            raise InputError(f"{finding}, not {expected}: pass --chain {other}", report.files[0])
    report.note(f"warning: the data is read as {title}, but it seems that {finding}")
    return named


def _stated_chains(
    statements: dict[int | str, RowOrigin], expected: Chain | None, report: ReadReport
) -> Sequence[Chain]:
    """Return the chains that fit every id, name and coin in the files, if they state any."""
    possible: list[Chain] = []
    settled_at: RowOrigin | None = None
    for name, origin in sorted(statements.items(), key=itemgetter(1)):
        fitting = [chain for chain, it in NETWORKS.items() if name in (it.chain_id, it.coin, chain)]
        left = [chain for chain in fitting if chain in possible or not possible]
        if not fitting:
            report.note(
                f"warning: {report.place(origin)} names the chain {quoted(name)}, which is not "
                "known, so its rows are taken for another's. Leave them out, or describe the "
                "chain in a table [chains.NAME] of the settings"
            )
        elif settled_at and not left:
            chain, other = possible[0], fitting[0]
            raise report.error(
                f"this is {NETWORKS[other].title} data, but {report.place(settled_at)} is "
                f"{NETWORKS[chain].title} data. Read them apart, with --chain {other} "
                f"and --chain {chain}",
                origin,
            )
        elif left != possible:
            possible, settled_at = left, origin
    if settled_at and expected not in (None, *possible):
        cause = f"this is {NETWORKS[possible[0]].title} data, not {expected}"
        raise report.error(f"{cause}: pass --chain {possible[0]}", settled_at)
    return possible
