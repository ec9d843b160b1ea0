import pytest

from tests.library.rules.staged.market import Market, bytecodes
from tests.library.sources.nodes.anvil import running_anvil


@pytest.fixture(scope="package")
def opened_market(node_modules):
    with running_anvil(node_modules) as anvil:
        yield Market(anvil, bytecodes(node_modules))


@pytest.fixture
def market(opened_market):
    start = opened_market.anvil.call("evm_snapshot")
    yield opened_market
    opened_market.anvil.call("evm_revert", start)
