"""A slow and obvious version of the token kernels, which they must equal."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from txhound.chain.addresses import is_reserved
from txhound.tokens.layout import MAX_EDGES, MAX_HOLDERS, MAX_RELATED
from txhound.tokens.meta_graph import MAX_HOLDINGS

NULL_HOLDER = bytes(20)


@dataclass
class Holder:
    received: float = 0
    sent: float = 0
    balance: float = 0
    peak: float = 0
    largest_gain: float = 0
    transfers_in: int = 0
    transfers_out: int = 0
    senders: int = 0
    recipients: int = 0
    relays: int = 0
    was_emptied: bool = False
    funder: bytes = NULL_HOLDER


@dataclass
class Token:
    address: bytes
    counts: Counter = field(default_factory=Counter)
    slots: list = field(default_factory=lambda: [NULL_HOLDER])
    holders: dict = field(default_factory=lambda: {NULL_HOLDER: Holder()})
    edges: list = field(default_factory=list)
    """Each is [source, target, amount, transfers]."""
    log_amounts: list = field(default_factory=list)
    times: list = field(default_factory=list)
    creator: bytes = NULL_HOLDER
    has_dropped: bool = False
    is_older: bool = False

    def apply_block(self, time, transfers):
        self.times.append(time)
        inflow, outflow = defaultdict(float), defaultdict(float)
        for sender, recipient, amount in transfers:
            self.counts["transfers"] += 1
            self.counts["first_hour_transfers"] += time - self.times[0] < 3600
            if not amount or sender == recipient:
                self.counts["self_transfers" if amount else "empty_transfers"] += 1
                continue
            self.log_amounts.append(math.log(amount))
            self.counts["volume"] += amount
            self.counts["fees"] += recipient == self.address
            ends = [NULL_HOLDER if is_reserved(end) else end for end in (sender, recipient)]
            for end in ends:
                if end not in self.holders:
                    dropped = self._add_holder(end, ends)
                    inflow[dropped] = outflow[dropped] = 0
            self._add_transfer(*ends, amount)
            outflow[ends[0]] += amount
            inflow[ends[1]] += amount
        self._record_net_flows(
            {wallet: inflow[wallet] - outflow[wallet] for wallet in self.slots}, inflow
        )

    def _weight(self, amount, transfers):
        return amount * len(self.log_amounts) + transfers * self.counts["volume"]

    def _add_holder(self, wallet, spared):
        def weight(other):
            h = self.holders[other]
            return self._weight(h.received + h.sent, h.transfers_in + h.transfers_out)

        self.holders[wallet] = Holder()
        if len(self.slots) < MAX_HOLDERS:
            return self.slots.append(wallet)
        dropped = min((w for w in self.slots[1:] if w not in (*spared, self.creator)), key=weight)
        self.slots[self.slots.index(dropped)], self.has_dropped = wallet, True
        del self.holders[dropped]
        for holder in self.holders.values():
            holder.funder = NULL_HOLDER if holder.funder == dropped else holder.funder
        for i in reversed(range(len(self.edges))):
            if dropped in self.edges[i][:2]:
                self.edges[i] = self.edges[-1]
                self.edges.pop()
        return dropped

    def _add_transfer(self, source, target, amount):
        if source == NULL_HOLDER:
            self.counts.update(
                mints=1, minted=amount, minted_later=amount * (self.creator != NULL_HOLDER)
            )
        if target == NULL_HOLDER:
            self.counts.update(burns=1, burned=amount)
        sender, recipient = self.holders[source], self.holders[target]
        sender.sent, sender.transfers_out = sender.sent + amount, sender.transfers_out + 1
        recipient.received += amount
        recipient.transfers_in += 1
        edge = next((e for e in self.edges if e[:2] == [source, target]), None)
        if edge is None:
            edge = [source, target, 0.0, 0]
            if len(self.edges) < MAX_EDGES:
                self.edges.append(edge)
            else:
                lightest = min(self.edges, key=lambda e: self._weight(*e[2:]))
                self.edges[self.edges.index(lightest)] = edge
            sender.recipients += 1
            recipient.senders += 1
        edge[2:] = edge[2] + amount, edge[3] + 1

    def _record_net_flows(self, net, inflow):
        relays = [w for w in self.slots[1:] if abs(net[w]) < 0.02 * inflow[w]]
        for wallet in relays:
            self.holders[wallet].relays += 1
        loser, gainer = min(net, key=net.get), max(net, key=net.get)
        if loser != gainer:
            if self.creator == NULL_HOLDER:
                self.creator = gainer if loser == NULL_HOLDER else loser
            self._classify(loser, gainer, -net[loser], bool(relays))
            gained = self.holders[gainer]
            if net[gainer] > gained.largest_gain:
                gained.largest_gain, gained.funder = net[gainer], loser
        holders = [self.holders[wallet] for wallet in self.slots[1:]]
        for wallet, holder in zip(self.slots[1:], holders, strict=True):
            holder.balance += net[wallet]
            holder.peak = max(holder.peak, holder.balance)
        self.is_older |= not self.has_dropped and any(not h.received for h in holders)
        self.is_older |= sum(max(h.balance, 0) for h in holders) > 2 * self.counts["minted"]

    def _classify(self, loser, gainer, amount, is_relayed):
        lost = self.holders[loser]
        share = 0 if loser == NULL_HOLDER else amount / max(lost.balance, amount, 1)
        is_return = gainer != NULL_HOLDER and lost.funder == gainer and loser != self.creator
        is_withdrawal = is_return and share > 0.9
        lost.was_emptied |= is_withdrawal
        self.counts.update(
            relayed_moves=is_relayed,
            moves_to_creator=gainer == self.creator and loser != NULL_HOLDER,
            sweeps=is_relayed and share > 0.9 and lost.recipients > 1,
            returns=is_return and share > 0.3,
            withdrawals=is_withdrawal,
            relayed_withdrawals=is_withdrawal and is_relayed,
            creator_withdrawals=is_withdrawal and gainer == self.creator,
        )


def tokens_after(records):
    tokens = {}
    for _, rows in groupby(records.token_transfers.to_pylist(), lambda row: row["block_number"]):
        by_token = defaultdict(list)
        for row in rows:
            amount = float(int.from_bytes(row["value"]))
            by_token[row["token_address"]].append((row["from_address"], row["to_address"], amount))
        for token, transfers in by_token.items():
            tokens.setdefault(token, Token(token)).apply_block(row["block_timestamp"], transfers)
    return tokens


def links_among(tokens, own):
    holdings = Counter(wallet for token in tokens.values() for wallet in token.slots[1:])
    ours = {wallet for wallet in own.slots[1:] if holdings[wallet] <= MAX_HOLDINGS}
    links = [
        (other.address, len(shared), own.creator == other.creator and own.creator in shared)
        for other in tokens.values()
        if other is not own and (shared := ours & set(other.slots))
    ]

    def rank(link):
        words = [int.from_bytes(link[0][i : i + 4], "little") for i in range(0, 20, 4)]
        return -link[2], -link[1], words

    return sorted(links, key=rank)[:MAX_RELATED]
