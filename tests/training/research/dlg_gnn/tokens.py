"""Simulated tokens, as a labelled folder or as Graphs of Graphs. They prove plumbing only."""

import hashlib
import itertools
import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from txhound.chain.networks import POLYGON
from txhound.chain.records import TOKEN_TRANSFERS
from txhound.sources.fragments import conform
from txhound_training.datasets.folders import TokenFolder
from txhound_training.research.dlg_gnn.dataset import folder_dataset

ZERO = bytes(20)
START = 1_650_000_000
HOUR = 3600
DAY = 24 * HOUR


class Transfer(NamedTuple):
    seconds: int
    sender: bytes
    receiver: bytes
    value: int = 10**18


@dataclass(frozen=True)
class Token:
    address: bytes
    is_fraud: bool
    transfers: list[Transfer]

    @property
    def wallets(self):
        return {wallet for t in self.transfers for wallet in (t.sender, t.receiver)} - {ZERO}


def address(*name):
    return hashlib.sha256(repr(name).encode()).digest()[:20]


def simulate(count=30):
    """A fraud's buyers never pass it on. One token is born every 10 hours."""
    random, tokens = np.random.default_rng(0), []
    for n in range(count):
        is_fraud, born, pool = n % 2 == 0, START + n * 10 * HOUR, address("pool", n)
        buyers = [address("buyer", int(b)) for b in random.choice(60, 6, replace=False)]
        moves = [(ZERO, pool), *((pool, buyer) for buyer in buyers)]
        if not is_fraud:
            moves += itertools.pairwise(buyers)
        gaps = [0, *np.sort(random.integers(1, 2 * DAY, len(moves) - 1)).tolist()]
        transfers = [
            Transfer(born + gap, *move, int(random.integers(1, 10**6)) * 10**17 + 1)
            for gap, move in zip(gaps, moves, strict=True)
        ]
        tokens.append(Token(address("token", n), is_fraud, transfers))
    return tokens


def dataset_of(tokens):
    rows = sorted((t, token.address) for token in tokens for t in token.transfers)
    table = pa.Table.from_pylist(
        [
            {
                "block_number": t.seconds,
                "block_timestamp": t.seconds,
                "token_address": token,
                "from_address": t.sender,
                "to_address": t.receiver,
                "value": t.value.to_bytes(32),
                "is_nft": False,
            }
            for t, token in rows
        ]
    )
    labels = {token.address: token.is_fraud for token in tokens}
    folder = TokenFolder("simulated", conform(table, TOKEN_TRANSFERS), labels)
    return folder_dataset(folder, POLYGON, None)


def write_csv(path, header, rows):
    def cell(value):
        return f"0x{value.hex()}" if isinstance(value, bytes) else str(value)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(cell, row)) for row in rows)]) + "\n")


def write_folder(folder, tokens):
    labels = [(token.address, "fraud" if token.is_fraud else "benign") for token in tokens]
    write_csv(folder / "labels.csv", "address,label", labels)
    write_csv(
        folder / "token_transfers.csv",
        "token_address,block_number,block_timestamp,from_address,to_address,value",
        [(token.address, t.seconds - START, *t) for token in tokens for t in token.transfers],
    )
    return folder


def write_download(root, **tokens_by_chain):
    """Rows are shuffled, and ids follow no other order."""
    random, labels = np.random.default_rng(0), []
    for chain, tokens in tokens_by_chain.items():
        ids = dict(
            zip([t.address for t in tokens], 5 + random.permutation(len(tokens)), strict=True)
        )
        for n, token in enumerate(tokens):
            labels.append((chain, token.address, 0 if token.is_fraud else 1 + n % 3))
            shuffled = [token.transfers[i] for i in random.permutation(len(token.transfers))]
            write_csv(
                transfers_file(root, token, chain),
                "block_number,from,to,transaction_hash,value,timestamp",
                [(s - START, a, b, s.to_bytes(32), value, s) for s, a, b, value in shuffled],
            )
        links = [
            (ids[a.address], ids[b.address], len(shared) / len(a.wallets | b.wallets))
            for a, b in itertools.combinations(tokens, 2)
            if (shared := a.wallets & b.wallets)
        ]
        graph = root / "global_graph"
        write_csv(
            graph / f"{chain}_graph_more_than_1_ratio.csv", "Contract1,Contract2,weight", links
        )
        mapping = {f"0x{token.hex()}": int(id_) for token, id_ in ids.items()}
        (graph / f"{chain}_contract_to_number_mapping.json").write_text(json.dumps(mapping))
    write_csv(root / "labels.csv", "Chain,Contract,Category", labels)
    return root


def transfers_file(root, token, chain="polygon"):
    return root / "transactions" / chain / f"0x{token.address.hex()}.csv"
