import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.library.sources.explorers.mock_etherscan import WALLET, MockEtherscan, a_row
from txhound.errors import InputError
from txhound.sources.etherscan import ListingKind, ListingPager, ListingQuery, ListingRow

# Few blocks and fewer numbers, so that crowded blocks and identical rows are usual.
listings = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 2)), max_size=40).map(
    lambda places: [a_row("tokentx", *place) for place in sorted(places, key=lambda p: p[0])]
)
sizes = st.integers(1, 12)


def paged(server, size, first=0, last=99, before_each_call=lambda: None):
    def fetch(query):
        before_each_call()
        server.calls.append(query)
        assert len(server.calls) < 300, "it loops"
        assert query.page * query.size <= 10_000
        rows = server.rows("tokentx", query.from_block, query.to_block, query.page, query.size)
        return [ListingRow(int(row["blockNumber"]), row) for row in rows]

    pages = list(
        ListingPager(fetch).pages(
            ListingQuery(ListingKind.TOKEN_TRANSFERS, WALLET, first, last, size)
        )
    )
    blocks = [block for page in pages for block in {row.block for row in page}]
    assert len(blocks) == len(set(blocks)), "a block is split between pages"
    return [
        {name: value for name, value in row.fields.items() if name != "confirmations"}
        for page in pages
        for row in page
    ]


@settings(max_examples=300)
@given(listings, sizes, sizes, st.booleans(), st.integers(0, 4), st.integers(4, 9))
def test_every_row_comes_once_whatever_the_page_size_and_the_servers_cap(
    rows, size, cap, skips_by_cap, first, last
):
    server = MockEtherscan(cap, tokentx=rows)
    server.skips_by_cap = skips_by_cap

    wanted = [row for row in rows if first <= int(row["blockNumber"]) <= last]
    assert paged(server, size, first, last) == wanted


@settings(max_examples=200)
@given(listings, sizes, st.randoms(use_true_random=False))
def test_a_cap_that_changes_at_every_call_loses_no_row(rows, size, random):
    server = MockEtherscan(tokentx=rows)

    def change_cap():
        server.cap = random.randint(1, 6)

    assert paged(server, size, before_each_call=change_cap) == rows


@settings(max_examples=200)
@given(listings, sizes, sizes)
def test_a_server_that_ignores_page_numbers_is_refused_only_where_a_block_fills_a_page(
    rows, size, cap
):
    server = MockEtherscan(cap, tokentx=rows)
    server.ignores = {"page"}
    blocks = [row["blockNumber"] for row in rows]
    longest_page = min(size, cap, len(rows))

    if any(blocks.count(block) >= longest_page for block in blocks):
        with pytest.raises(InputError, match="than the server can page through"):
            paged(server, size)
    else:
        assert paged(server, size) == rows


def test_a_block_larger_than_the_result_window_is_refused_by_number():
    server = MockEtherscan(tokentx=[a_row("tokentx", 7, number) for number in range(10_001)])

    with pytest.raises(InputError, match="block 7 may hold more token transfers"):
        paged(server, 1000)


def test_rows_that_vanish_between_two_calls_are_an_error_and_not_the_end():
    server = MockEtherscan(tokentx=[a_row("tokentx", block) for block in (1, 2, 3)])

    def fall_behind():
        if server.calls:
            server.listings = {}

    with pytest.raises(InputError, match="answers about block 2 disagree"):
        paged(server, 2, before_each_call=fall_behind)
