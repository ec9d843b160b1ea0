"""Exports both levels of DLG-GNN in a dense form that shares their weights.

PyG's scatter operations are slow in ONNX Runtime. Here every node has the same number of places
for messages, the first being its self-loop, and the softmax ignores the empty ones. Places are the
leading axis, and sums over them are matrix products, which ONNX Runtime does fastest.

It is stored in double precision and rounds once, at the end, so that no score depends on its batch.
Scorers run it in single precision, and this form for the scores that may alert.

Level 1 is fastest on a few hundred to a thousand nodes a call, which stay in the processor's cache.
"""

import copy

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv

from txhound_training.export import module_to_onnx
from txhound_training.tokens.network import DlgGnn, Variant


class DenseAttention(nn.Module):
    """One GATv2 layer, with its weights rearranged so that few steps touch every message."""

    def __init__(self, layer: GATv2Conv) -> None:
        super().__init__()
        self.layer = layer
        to_channels = torch.eye(layer.heads).double().repeat_interleave(layer.out_channels, dim=1)
        by_head = (to_channels * layer.att.detach().flatten()).T.contiguous()
        self.straight = nn.Buffer(layer.negative_slope * by_head)
        self.bent = nn.Buffer((1 - layer.negative_slope) * by_head)
        self.to_channels = nn.Buffer(to_channels)

    def forward(
        self, own: Tensor, sent: Tensor, edges: Tensor, is_filled: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the new states, and the attention as [places, nodes, heads].

        `sent` is [places, nodes, width], already through `lin_l`; `edges` is [places * nodes, ...];
        `is_filled` is 1 or 0, in the shape of the attention.
        """
        layer = self.layer
        messages = torch.addmm(sent.flatten(0, 1), edges, layer.lin_edge.weight.T).view_as(sent)
        # LeakyReLU(message + r) is slope * message + (1 - slope) * max(message, -r) + r. The last
        # term is the same in all of a node's places, so the softmax cancels it.
        scores = messages @ self.straight + messages.maximum(-layer.lin_r(own)) @ self.bent
        weights = (scores - scores.amax(dim=0)).exp() * is_filled
        attention = weights / _sum_of_places(weights)
        states = _sum_of_places((attention @ self.to_channels) * sent) + layer.bias
        if layer.res is not None:
            states = states + layer.res(own)
        return states.relu(), attention


class DenseLevel1(nn.Module):
    """Embeds each token from its transfer graph and its summary."""

    def __init__(self, model: DlgGnn) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().double()
        self.layers = nn.ModuleList(DenseAttention(layer) for layer in self.model.encoder.layers)

    def forward(
        self, nodes: Tensor, peers: Tensor, edges: Tensor, members: Tensor, summaries: Tensor
    ) -> Tensor:
        encoder = self.model.encoder
        states = encoder.node_scaling(nodes.double())
        itself = torch.arange(nodes.shape[0])[None]
        senders = torch.cat([itself, torch.where(peers.T >= 0, peers.T, itself)])
        edges = encoder.edge_scaling(edges.double())
        edges, is_filled = _with_loops(edges, peers >= 0, self.model.relational.heads)
        layer: GATv2Conv
        for layer, attend in zip(encoder.layers, self.layers, strict=True):
            states, _ = attend(states, _gather(layer.lin_l(states), senders), edges, is_filled)

        # An empty place gets zeros, which no state is below.
        held = _gather(nn.functional.pad(states, (0, 0, 1, 0)), members.T + 1)
        sizes = (members >= 0).double().sum(dim=1, keepdim=True)
        readouts = torch.cat([_sum_of_places(held) / sizes, held.amax(dim=0)], dim=1)
        return self.model.embed(readouts, summaries.double()).float()


class DenseLevel2(nn.Module):
    """Scores each token from its embedding and those of related tokens."""

    def __init__(self, model: DlgGnn) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().double()
        self.attend = DenseAttention(self.model.relational)

    def forward(
        self, own: Tensor, related: Tensor, links: Tensor, present: Tensor
    ) -> tuple[Tensor, Tensor]:
        layer = self.model.relational
        links = self.model.link_scaling(links.double())
        links, is_filled = _with_loops(links, present, layer.heads)
        own = own.double()
        sent = layer.lin_l(torch.cat([own[None], related.transpose(0, 1).double()]))
        context, attention = self.attend(own, sent, links, is_filled)
        return self.model.classify(own, context).float(), attention[1:].mean(dim=2).T.float()


def to_onnx(model: DlgGnn) -> tuple[bytes, bytes]:
    """Export level 1, and level 2 with the fusion head. Empty places may hold any finite values."""
    if model.variant is not Variant.FULL:
        raise ValueError(f"only the {Variant.FULL} variant can be exported, not {model.variant}")
    # The exporter takes a length of 0 or 1 in the sample to be fixed.
    nodes, places, graphs, members = 7, 5, 3, 4
    encoder, width = model.encoder, model.embedding_width
    by_node, by_graph, by_token = {0: "nodes"}, {0: "graphs"}, {0: "contracts"}
    level1 = {
        "nodes": torch.zeros(nodes, len(encoder.node_scaling)),
        "peers": torch.zeros(nodes, places, dtype=torch.int64),
        "edges": torch.zeros(nodes, places, len(encoder.edge_scaling)),
        "members": torch.zeros(graphs, members, dtype=torch.int64),
        "summaries": torch.zeros(graphs, len(model.summary_scaling)),
    }
    level2 = {
        "own": torch.zeros(graphs, width),
        "related": torch.zeros(graphs, places, width),
        "links": torch.zeros(graphs, places, len(model.link_scaling)),
        "present": torch.ones(graphs, places, dtype=torch.bool),
    }
    axes1 = [by_node, *[by_node | {1: "places"}] * 2, by_graph | {1: "members"}, by_graph]
    axes2 = [by_token, *[by_token | {1: "places"}] * 3]
    return (
        module_to_onnx(DenseLevel1(model), level1.values(), axes1, level1, ["embedding"]),
        module_to_onnx(DenseLevel2(model), level2.values(), axes2, level2, ["logit", "attention"]),
    )


def _with_loops(edges: Tensor, present: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """Add self-loops to [nodes, places, ...], giving the `edges` and `is_filled` of a layer."""
    edges = nn.functional.pad(edges.transpose(0, 1), (0, 0, 0, 0, 1, 0))
    is_filled = nn.functional.pad(present.T.double(), (0, 0, 1, 0), value=1.0)
    return edges.flatten(0, 1), is_filled[..., None] @ is_filled.new_ones(1, heads)


def _sum_of_places(values: Tensor) -> Tensor:
    return (values.new_ones(1, values.shape[0]) @ values.flatten(1)).view(values.shape[1:])


def _gather(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])
