from collections.abc import Callable

from txhound_training.research.dlg_gnn.ablation import Ablation
from txhound_training.research.dlg_gnn.baselines import Baselines
from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.options import StudyOptions
from txhound_training.research.dlg_gnn.served import Served
from txhound_training.research.dlg_gnn.trials import Contender

CONTENDERS: tuple[Callable[[Corpus, StudyOptions], Contender], ...] = (Baselines, Ablation, Served)
"""The models that are compared, in the order of a table's rows."""
