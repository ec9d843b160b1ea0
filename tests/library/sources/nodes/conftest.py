import pytest

from tests.certificates import no_system_certificates  # noqa: F401
from tests.library.sources.nodes.fake_node import FakeNode
from txhound.settings import Settings
from txhound.sources.nodes.cursor import ChainCursor
from txhound.sources.nodes.follower import Follower, Reorg
from txhound.sources.nodes.pool import NodePool


def a_pool(*nodes, chain=None, **settings):
    quick = {"node": [node.url for node in nodes], "node_poll_seconds": 0.001}
    return NodePool(Settings(**quick | settings), chain)


class FollowerClient:
    """Keeps the chain as a consumer of the follower would, and checks that each step fits."""

    def __init__(self, pool, first_block=0):
        self.follower = Follower(pool, ChainCursor(), first_block, None)
        self.blocks, self.forks, self.backfilled = [], [], []

    @property
    def chain(self):
        return [block.header.hash for block in self.blocks]

    def poll(self):
        for step in self.follower.poll():
            if isinstance(step, Reorg):
                self.forks.append(step.orphaned)
                del self.blocks[-step.orphaned :]
                continue
            for block in step.blocks:
                assert self.chain[-1:] in ([], [block.header.parent_hash])
                self.blocks.append(block)
                self.backfilled += [block.header.number] * step.is_backfill
        return self


@pytest.fixture
def node():
    with FakeNode() as node:
        yield node


@pytest.fixture
def spare():
    with FakeNode() as node:
        yield node
