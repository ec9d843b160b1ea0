"""Several machines and one compacted log, in any order of events."""

from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.library.labels.addresses import A, B
from txhound.errors import InputError
from txhound.labels import changes
from txhound.labels.label import VERDICT, Claim, LabelKind
from txhound.labels.store import open_store

MACHINES = 3


def a_store(stack):
    return stack.enter_context(open_store(Path("in-memory"), create=False))


def import_claims(store, addresses, name=""):
    claims = [
        Claim(address=a, chain=None, source="x", kind=LabelKind.FRAUD, name=name) for a in addresses
    ]
    with store.transaction():
        changes.apply_claims(store, store.find(source="x"), claims, should_prune=lambda _: True)


def withdraw(store, address):
    changes.withdraw(store, address=address, source="x", chain=None, author="soc", note="")


def pull(store, log):
    store.receive(log[store.place_in("topic") :], len(log))


def sync(store, log):
    pull(store, log)
    log += store.unpublished()
    pull(store, log)


def act(store, log, action, address):
    if action == "import":
        import_claims(store, [address], name=str(len(log)))
    elif action == "withdraw":
        with suppress(InputError):
            withdraw(store, address)
    elif action == "pull":
        pull(store, log)
    elif action == "send blindly":
        log += store.unpublished()
    else:
        verdict = Claim(
            address=address, chain=None, source=VERDICT, kind=LabelKind(action), author="soc"
        )
        changes.record_verdict(store, verdict)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.integers(0, MACHINES - 1),
            st.sampled_from(["import", "withdraw", "fraud", "benign", "pull", "send blindly"]),
            st.sampled_from([A, B]),
            st.integers(1, 5),
        ),
        min_size=5,
        max_size=25,
    )
)
def test_machines_agree_with_each_other_and_with_the_compacted_log_whatever_their_clocks(steps):
    with ExitStack() as stack:
        stores, log, withdrawn = [a_store(stack) for _ in range(MACHINES)], [], set()
        for machine, action, address, clock in steps:
            with patch.object(changes, "now_ms", return_value=clock):
                act(stores[machine], log, action, address)
            withdrawn |= {it.key for it in stores[machine].find() if it.is_withdrawn_by_analyst}

        for store in stores * 2:
            sync(store, log)

        compacted = {label.key: label for label in log}
        for store in stores:
            assert {label.key: label for label in store.find()} == compacted
            assert store.unpublished() == []
        assert all(compacted[key].withdrawal for key in withdrawn)


def test_a_new_topic_is_sent_everything_again():
    with ExitStack() as stack:
        store = a_store(stack)
        import_claims(store, [A, B])
        sync(store, [])
        assert (store.place_in("topic"), store.count_unpublished()) == (2, 0)

        assert (store.place_in("made again"), store.count_unpublished()) == (0, 2)
