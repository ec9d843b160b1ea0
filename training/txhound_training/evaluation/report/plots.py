"""Draws the figures that reports share, with no display and none of pyplot's global state."""

import io
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from txhound_training.evaluation.report.blocks import Picture
from txhound_training.evaluation.report.curves import Curves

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
