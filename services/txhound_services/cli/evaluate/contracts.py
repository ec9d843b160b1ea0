"""`txhound evaluate` on token contracts: labelled folders of them, or Graphs of Graphs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.progress import Progress

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.cli.console import note, progress_bars
from txhound_training.evaluation.report.blocks import EvaluationReport
from txhound_training.research.dlg_gnn.corpus import Corpus, folder_corpus
from txhound_training.research.dlg_gnn.gog.reader import open_download
from txhound_training.research.dlg_gnn.options import StudyOptions
from txhound_training.research.dlg_gnn.results import Study
from txhound_training.research.dlg_gnn.run import require_both_classes, run_study, torch_device
from txhound_training.research.dlg_gnn.tables import study_report
from txhound_training.tokens.folders import TokenFolder


@dataclass(frozen=True)
class ContractEvaluation:
    settings: Settings
    options: StudyOptions
    illustrated: bool

    def of_download(
        self, root: Path, chain: Chain | None, *, skip_bad_rows: bool
    ) -> tuple[Study, EvaluationReport]:
        chains = open_download(root, chain, skip_bad_rows=skip_bad_rows, note=note)
        for one in chains:
            require_both_classes(f"{root}, on {one.chain},", one.labels.values())
        with progress_bars() as progress:
            corpora = (one.read(self.settings.temp_dir, progress, note) for one in chains)
            return self._study(corpora, progress)

    def of_folders(
        self, folders: Sequence[TokenFolder], chain: Chain
    ) -> tuple[Study, EvaluationReport]:
        if not folders:
            raise InputError("--contracts: none of the folders has labels of token contracts")
        for folder in folders:
            require_both_classes(folder.name, folder.labels.values())
        with progress_bars() as progress:
            corpora = (folder_corpus(folder, chain, self.settings.temp_dir) for folder in folders)
            return self._study(corpora, progress)

    def _study(
        self, corpora: Iterable[Corpus], progress: Progress
    ) -> tuple[Study, EvaluationReport]:
        options = replace(self.options, device=torch_device(self.settings.device))
        study = run_study(corpora, options, progress, with_curves=self.illustrated)
        return study, study_report(study)
