"""DLG-GNN: a token's own embedding, its context among related tokens, and their fusion.

Level 2 (equation 8 of the paper) is one hop on each token's own neighbourhood, so a token that was
never seen in training is scored like any other.
"""

from enum import StrEnum

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv

from txhound_training.tokens.encoder import EmbeddingHistory, Encoder, Standardisation
from txhound_training.tokens.graphs import GraphSet, Neighbourhoods

_TOKENS_PER_PASS = 256


class Variant(StrEnum):
    """The three variants of the paper's ablation."""

    L1 = "L1"
    """A classifier on the level-1 embedding."""
    L1_L2 = "L1+L2"
    """A classifier on the level-2 embedding."""
    FULL = "Full"
    """The fusion head on both (equation 9), trained by the joint loss."""


class DlgGnn(nn.Module):
    """The whole network: the encoder of level 1, the attention of level 2, and the heads."""

    def __init__(
        self,
        variant: Variant,
        encoder: Encoder,
        summaries: Standardisation,
        links: Standardisation,
        *,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        hidden = encoder.hidden
        self.variant, self.encoder = variant, encoder
        self.summary_scaling, self.link_scaling = summaries, links
        self.dropout = nn.Dropout(dropout)
        self.from_readout = nn.Linear(2 * hidden, hidden)
        self.from_summary = nn.Linear(len(summaries), hidden) if len(summaries) else None
        self.embedding_width = width = 2 * hidden if len(summaries) else hidden
        self.local_head = nn.Linear(width, 1)
        self.relational = GATv2Conv(
            width, hidden // heads, heads, edge_dim=len(links), add_self_loops=False
        )
        self.head: nn.Module = (
            nn.Sequential(nn.Linear(width + hidden, hidden), nn.ReLU(), nn.Linear(hidden, 1))
            if variant is Variant.FULL
            else nn.Linear(hidden, 1)
        )

    def embed(self, readouts: Tensor, summaries: Tensor) -> Tensor:
        """Return each token's level-1 embedding, the paper's z1."""
        halves = [self.from_readout(readouts)]
        if self.from_summary is not None:
            halves.append(self.from_summary(self.summary_scaling(summaries)))
        return torch.cat(halves, dim=1).relu()

    def relate(
        self, own: Tensor, related: Tensor, links: Tensor, receivers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the level-2 embeddings (z2), and each head's attention on each related row."""
        senders = torch.cat([related, own])
        receivers = torch.cat([receivers, torch.arange(len(own), device=own.device)])
        edge_index = torch.stack([torch.arange(len(senders), device=own.device), receivers])
        links = nn.functional.pad(self.link_scaling(links), (0, 0, 0, len(own)))
        context, (_, attention) = self.relational(
            (senders, own), edge_index, links, return_attention_weights=True
        )
        return context.relu(), attention[: len(related)]

    def classify(self, own: Tensor, context: Tensor) -> Tensor:
        seen = torch.cat([own, context], dim=1) if self.variant is Variant.FULL else context
        logits: Tensor = self.head(seen)[:, 0]
        return logits

    def related_graphs(self, examples: Neighbourhoods) -> NDArray[np.int64]:
        """Return the graphs whose readouts `forward` needs, in its order."""
        related = examples.related[examples.related >= 0]
        return related[:0] if self.variant is Variant.L1 else related

    def forward(
        self,
        examples: Neighbourhoods,
        summaries: NDArray[np.float32],
        own_readouts: Tensor,
        related_readouts: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of level 1 alone, and those of the whole variant."""
        tensor = self.encoder.tensor
        own = self.dropout(self.embed(own_readouts, tensor(summaries[examples.own])))
        local = self.local_head(own)[:, 0]
        if self.variant is Variant.L1:
            return local, local
        present = examples.related >= 0
        related = self.embed(related_readouts, tensor(summaries[examples.related[present]]))
        context, _ = self.relate(
            own,
            self.dropout(related),
            tensor(examples.links[present]),
            tensor(present.nonzero()[0]),
        )
        return local, self.classify(own, context)

    @torch.no_grad()
    def logits(self, graphs: GraphSet, examples: Neighbourhoods) -> NDArray[np.float64]:
        """Score tokens, loading each graph once. Zero is even odds if half of all were fraud."""
        history, summaries = EmbeddingHistory(self.encoder, graphs), graphs.summaries
        logits = np.empty(len(examples))
        for start in range(0, len(examples), _TOKENS_PER_PASS):
            rows = slice(start, start + _TOKENS_PER_PASS)
            some = examples.take(rows)
            readouts = history.get(some.own), history.get(self.related_graphs(some))
            logits[rows] = self(some, summaries, *readouts)[1].numpy(force=True)
        return logits
