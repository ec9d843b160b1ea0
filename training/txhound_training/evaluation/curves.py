"""ROC and precision-recall curves, and drawing without a display or pyplot's global state."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve, roc_curve

from txhound_training.evaluation.report import Picture


@dataclass(frozen=True)
class Curves:
    """The points of a model's ROC and precision-recall curves."""

    false_positive_rate: list[float]
    true_positive_rate: list[float]
    recall: list[float]
    precision: list[float]

    @classmethod
    def of(cls, is_fraud: NDArray[np.bool_], scores: NDArray[np.float64]) -> Self:
        """Compute both curves. There must be examples of both classes."""
        false_positives, true_positives, _ = roc_curve(is_fraud, scores)
        precision, recall, _ = precision_recall_curve(is_fraud, scores, drop_intermediate=True)
        # The last point, of precision 1 at recall 0, is a convention and no threshold gives it.
        precision[-1] = precision[-2]
        return cls(
            false_positive_rate=false_positives.tolist(),
            true_positive_rate=true_positives.tolist(),
            recall=recall.tolist(),
            precision=precision.tolist(),
        )


_SIZE_INCHES = (5.4, 4.5)
_DOTS_PER_INCH = 180
_MARGIN = (-0.02, 1.02)


def new_axes() -> Axes:
    axes = Figure(_SIZE_INCHES, layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def picture(axes: Axes, caption: str) -> Picture:
    """Render the axes as a picture, with a legend below them where it hides nothing."""
    figure, png = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    return Picture(caption, png.getvalue())


def curve_pictures(curves: Mapping[str, Curves], detail: str) -> list[Picture]:
    """Draw the ROC curves of some models, and their precision-recall curves."""
    roc, pr = new_axes(), new_axes()
    for model, points in curves.items():
        roc.plot(points.false_positive_rate, points.true_positive_rate, label=model)
        pr.step(points.recall, points.precision, where="post", label=model)
    roc.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    roc.set(xlabel="False-positive rate", ylabel="Recall", xlim=_MARGIN, ylim=_MARGIN)
    pr.set(xlabel="Recall", ylabel="Precision", xlim=_MARGIN, ylim=_MARGIN)
    return [
        picture(roc, f"ROC curves, {detail}."),
        picture(pr, f"Precision-recall curves, {detail}."),
    ]
