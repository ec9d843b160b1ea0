from enum import StrEnum

from torch import Tensor, nn

FOCAL_GAMMA = 2


class Loss(StrEnum):
    """The two losses that the paper offers for either level."""

    WEIGHTED_BCE = "bce"
    FOCAL = "focal"

    def of(self, logits: Tensor, targets: Tensor, fraud_share: float) -> Tensor:
        """Return the mean loss, with the classes weighed equally."""
        losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        if self is Loss.FOCAL:
            losses = losses * (targets - logits.sigmoid()) ** FOCAL_GAMMA
        class_share = targets * fraud_share + (1 - targets) * (1 - fraud_share)
        return (losses / (2 * class_share)).mean()
