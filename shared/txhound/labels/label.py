"""A label is what one source states about one address. This is how it is stored and sent."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from txhound.chain.clock import now_ms
from txhound.chain.networks import Chain

VERDICT = "verdict"
CHAINABUSE = "chainabuse"
CONFIGURED = "settings"
"""The source of the addresses that `watch_groups` and `watch_file` name."""
ALL_CHAINS = "all"
SANCTION = "sanction"
"""A fraud label whose category has this word in it is a sanction."""

SOURCE_PATTERN = r"\A[a-z0-9][a-z0-9._-]{0,63}\Z"
MAX_TEXT = 1000

_Text = Annotated[str, Meta(max_length=MAX_TEXT)]
_Time = Annotated[int, Meta(ge=0, le=2**47)]


class LabelKind(StrEnum):
    """What a label states about an address."""

    FRAUD = "fraud"
    BENIGN = "benign"
    SERVICE = "service"
    WATCH = "watch"
    """The address is one of the user's own. This implies nothing about fraud."""


class Claim(Struct, frozen=True, kw_only=True):
    """The content of a label, as a list or an analyst gives it, before it is stored."""

    address: Annotated[str, Meta(pattern=r"\A0x[0-9a-f]{40}\Z")]
    chain: Chain | None
    """None stands for every chain."""
    source: Annotated[str, Meta(pattern=SOURCE_PATTERN)]
    kind: LabelKind
    name: _Text = ""
    category: _Text = ""
    """For a watched address, these are its groups, with commas between them."""
    listed_on: _Text = ""
    """The source's own date, as it spells it: lists mix the orders of day and month."""
    author: _Text = ""
    note: _Text = ""
    expires_at_ms: _Time | None = None
    """The label applies only to blocks before this time."""

    @property
    def scope(self) -> str:
        return self.chain or ALL_CHAINS

    @property
    def key(self) -> str:
        return f"{self.scope}:{self.address}:{self.source}"

    @property
    def groups(self) -> list[str]:
        words = self.category.split(",") if self.kind is LabelKind.WATCH else ()
        return [word.strip().lower() for word in words if word.strip()]

    @property
    def is_sanction(self) -> bool:
        return self.kind is LabelKind.FRAUD and SANCTION in self.category.lower()

    def holds_at(self, at_ms: int) -> bool:
        return self.expires_at_ms is None or at_ms < self.expires_at_ms

    def holds_on(self, chain: Chain | None) -> bool:
        """Return whether the label applies on a chain. None stands for any chain."""
        return chain is None or self.chain in (None, chain)


class Withdrawal(Struct, frozen=True, kw_only=True):
    """Who withdrew a label, and why."""

    by_analyst: bool
    """If False, the address left its list, and the label comes back when the address does."""
    author: _Text = ""
    note: _Text = ""


class Label(Claim, frozen=True, kw_only=True):
    """A stored claim, with the times of its changes and its withdrawal, if any."""

    recorded_at_ms: _Time
    changed_at_ms: _Time
    decided_at_ms: _Time = 0
    """When an analyst last gave, withdrew or restored it."""
    withdrawal: Withdrawal | None = None
    history: tuple["Label", ...] = ()
    """The verdicts that this one replaced, the oldest first. They have no history of their own."""

    @property
    def claim(self) -> Claim:
        return Claim(**{name: getattr(self, name) for name in Claim.__struct_fields__})

    @property
    def is_withdrawn_by_analyst(self) -> bool:
        return self.withdrawal is not None and self.withdrawal.by_analyst

    @property
    def rank(self) -> tuple[int, int, bytes]:
        """The precedence among labels with one key: the highest wins, whichever arrives last.

        An analyst's decision comes first, so that an import on a machine that has not yet heard
        of a withdrawal cannot undo it.
        """
        return self.decided_at_ms, self.changed_at_ms, msgspec.json.encode(self)

    def replacing(self, *others: "Label") -> "Label":
        """Return it with other versions of itself in its history, if it is a verdict."""
        if self.source != VERDICT:
            return self
        every = {replace(old, history=()) for it in (self, *others) for old in (it, *it.history)}
        earlier = sorted(every - {replace(self, history=())}, key=lambda label: label.rank)
        return replace(self, history=tuple(earlier))

    def overrides(self, sanction: "Label") -> bool:
        """Return whether this verdict was given in view of a sanction, with a reason and an end."""
        is_later = self.decided_at_ms >= sanction.recorded_at_ms
        return is_later and bool(self.note.strip()) and self.expires_at_ms is not None


def standing(labels: Iterable[Label], chain: Chain) -> LabelKind | None:
    """Return what an address counts as: its latest verdict, else its most serious kind in lists.

    A sanction stands unless that verdict overrides it.
    """
    active = [label for label in labels if not label.withdrawal and label.holds_on(chain)]
    if verdicts := [label for label in active if label.source == VERDICT]:
        latest = max(verdicts, key=lambda label: label.rank)
        if all(latest.overrides(label) for label in active if label.is_sanction):
            return latest.kind
    kinds = {label.kind for label in active}
    by_priority = (LabelKind.FRAUD, LabelKind.SERVICE, LabelKind.BENIGN)
    return next((kind for kind in by_priority if kind in kinds), None)


def lasting(labels: Iterable[Label]) -> list[Label]:
    """Select the labels to train on. A verdict that expires only silences alerts for a while."""
    return [label for label in labels if label.expires_at_ms is None]


def standing_now(labels: Iterable[Label], chain: Chain) -> LabelKind | None:
    """Return what an address counts as, by the labels that have not expired yet."""
    return standing((label for label in labels if label.holds_at(now_ms())), chain)
