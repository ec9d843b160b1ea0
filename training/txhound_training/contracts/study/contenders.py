"""The models that are compared, in the order of a table's rows. `trials.py` has their protocol."""

from collections.abc import Callable

from txhound_training.contracts.study.ablation import Ablation
from txhound_training.contracts.study.baselines import Baselines
from txhound_training.contracts.study.corpus import Corpus
from txhound_training.contracts.study.options import Options
from txhound_training.contracts.study.served import Served
from txhound_training.contracts.study.trials import Contender

CONTENDERS: tuple[Callable[[Corpus, Options], Contender], ...] = (Baselines, Ablation, Served)
