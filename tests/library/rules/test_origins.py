import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import a_chain, address, blocks_of, chains, decoded
from tests.library.rules.running import a_stage

EVERYONE = [address(number) for number in range(9)]


def test_an_address_has_the_funder_or_creator_that_was_first_seen():
    chain = a_chain().pay("duster", "new", 1e-9).pay("boss", "new", 1).pay("other", "new", 1)
    chain.later().pay("new", None, 0, nonce=0, contract_address=address("made"))
    stage = a_stage()
    stage.process(decoded(chain.records()))

    new, made = stage.origins.each_at([address("new"), address("made")], [chain.block] * 2)

    assert (new.funder, new.is_plain, new.is_older) == (address("boss"), True, False)
    assert (made.creator, made.is_contract) == (address("new"), True)
    assert stage.origins.at(address("made"), chain.block - 1) is None


@pytest.mark.slow
@given(chains(), st.sampled_from([2, 5, 100]))
def test_what_was_known_at_a_block_does_not_depend_on_the_batch(chain, capacity):
    records = chain.records()
    whole, pieces = a_stage(max_addresses=capacity), a_stage(max_addresses=capacity)
    whole.process(decoded(records))

    for block in blocks_of(records):
        pieces.process(decoded(records.between(block, block)))
        asked = EVERYONE, [block] * len(EVERYONE)
        assert whole.origins.each_at(*asked) == pieces.origins.each_at(*asked)
