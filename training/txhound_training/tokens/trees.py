from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor

from txhound.models.reasons import Forest
from txhound_training.forest_export import exactly_summable

# A token's captures are alike, so a leaf's size is set by weight: this many tokens' worth.
_TOKENS_PER_LEAF = 1.5
_MAX_LEAVES = 256
_FEATURE_SHARE = 0.3


@dataclass(frozen=True)
class TokenTrees:
    """Extremely randomised trees on a token's summary. On few, noisy labels they beat boosting.

    Their "logit" is 4 * (share of fraud - 0.5), which has the logit's slope at even odds.
    """

    regressor: ExtraTreesRegressor

    @classmethod
    def fit(
        cls,
        summaries: NDArray[np.float32],
        is_fraud: NDArray[np.bool_],
        weights: NDArray[np.float64],
        *,
        trees: int,
        seed: int,
    ) -> Self:
        """Fit the trees. The `weights` of each token must add up to about 1."""
        min_leaf = min(max(_TOKENS_PER_LEAF / weights.sum(), 1 / (2 * _MAX_LEAVES)), 0.5)
        regressor = ExtraTreesRegressor(
            trees, min_weight_fraction_leaf=min_leaf, max_features=_FEATURE_SHARE, random_state=seed
        )
        return cls(regressor.fit(summaries, 4 * (is_fraud - 0.5), weights))

    def logits(self, summaries: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.asarray(self.regressor.predict(summaries))

    def forest(self) -> Forest:
        """Convert the trees to the table of nodes that is exported and explains scores."""
        trees = [estimator.tree_ for estimator in self.regressor.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)

        def column(name: str) -> NDArray[Any]:
            return np.concatenate([getattr(tree, name).ravel() for tree in trees])

        is_leaf, nodes = column("children_left") < 0, np.arange(sum(sizes))
        left, right = (
            np.where(is_leaf, nodes, column(side) + roots.repeat(sizes)).astype(np.int32)
            for side in ("children_left", "children_right")
        )
        # scikit-learn goes left at or below a double, and a Forest below a single.
        cuts = column("threshold").astype(np.float32)
        cuts = np.where(cuts > column("threshold"), cuts, np.nextafter(cuts, np.float32(np.inf)))
        return Forest(
            roots=roots,
            feature=np.where(is_leaf, 0, column("feature")).astype(np.int32),
            threshold=np.where(is_leaf, np.float32(0), cuts),
            missing_left=np.zeros(len(nodes), np.bool_),
            left=left,
            right=right,
            expected=exactly_summable(column("value") / len(trees)).astype(np.float32),
        )
