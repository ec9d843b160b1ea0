import numpy as np
from numpy.typing import NDArray

from txhound_training.research.dlg_gnn.histories import RESERVED_IDS, TokenHistory


def plain_statistics(history: TokenHistory) -> NDArray[np.float32]:
    """Summarise a token's transfers, on scales that suit a network as well as trees."""
    sent, received = (
        np.unique(wallets, return_counts=True)[1] for wallets in (history.sender, history.receiver)
    )
    gaps = np.diff(history.seconds, prepend=history.seconds[0])
    unbounded = {
        "transfers": len(history),
        "senders": len(sent),
        "receivers": len(received),
        "lifetime": gaps.sum(),
        "median gap": np.median(gaps),
        "longest gap": gaps.max(),
    }
    bounded = {
        "busiest sender's share": sent.max() / len(history),
        "busiest receiver's share": received.max() / len(history),
        "share of mints": np.mean(history.sender < RESERVED_IDS),
        "share of burns": np.mean(history.receiver < RESERVED_IDS),
        "share of receivers that also send": np.isin(
            np.unique(history.receiver), history.sender
        ).mean(),
        "share of distinct values": len(np.unique(history.size)) / len(history),
        "share of distinct times": len(np.unique(history.seconds)) / len(history),
        "wallets for each transfer": len(history.wallets()) / len(history),
        "first size": history.size[0],
        "mean size": history.size.mean(),
        "largest size": history.size.max(),
        "spread of sizes": history.size.std(),
        "median size, below the largest": history.size.max() - np.median(history.size),
        "last size, below the largest": history.size.max() - history.size[-1],
    }
    return np.array([*map(np.log1p, unbounded.values()), *bounded.values()], np.float32)
