"""Puts every contender through every trial, and measures the scores."""

import resource
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from rich.progress import Progress

from txhound.errors import InputError
from txhound.settings import Device
from txhound_training.datasets.folders import HOLDOUT
from txhound_training.evaluation.report.curves import Curves
from txhound_training.research.dlg_gnn.contenders import CONTENDERS
from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.options import StudyOptions
from txhound_training.research.dlg_gnn.results import (
    CorpusResult,
    Split,
    Study,
    StudyFigures,
    TrialResult,
)
from txhound_training.research.dlg_gnn.trials import Horizon, Scores, Trial, fold_trials, time_trial

MIN_TOKENS_PER_CLASS = 10

ScoredTrials = Sequence[tuple[Trial, Scores]]


def torch_device(device: Device) -> str:
    if device is Device.CUDA and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU")
    return "cuda" if device is not Device.CPU and torch.cuda.is_available() else "cpu"


def require_both_classes(name: str, labels: Iterable[bool]) -> None:
    benign, fraud = np.bincount([*labels], minlength=2)
    if min(benign, fraud) < MIN_TOKENS_PER_CLASS:
        raise InputError(
            f"{name} has {fraud} fraud and {benign} benign tokens with transfers; the comparison "
            f"needs at least {MIN_TOKENS_PER_CLASS} of each"
        )


def run_study(
    corpora: Iterable[Corpus], options: StudyOptions, progress: Progress, *, with_curves: bool
) -> Study:
    """Run the trials one corpus at a time, so that each one's temporary files are freed."""
    results = [*map(_TrialRunner(options, progress, with_curves).run, corpora)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Study(
        seed=options.seed,
        steps=options.steps,
        loss=options.loss,
        device=options.device,
        corpora=results,
        peak_ram_bytes=peak if sys.platform == "darwin" else peak * 1024,
        peak_vram_bytes=torch.cuda.max_memory_allocated() if options.device == "cuda" else None,
    )


@dataclass(frozen=True)
class _TrialRunner:
    options: StudyOptions
    progress: Progress
    with_curves: bool

    def run(self, corpus: Corpus) -> CorpusResult:
        require_both_classes(corpus.name, corpus.labels.values())
        fraud = sum(corpus.labels.values())
        return CorpusResult(
            corpus.name,
            corpus.chain,
            is_gog=corpus.folder is None,
            fraud_tokens=fraud,
            benign_tokens=len(corpus.labels) - fraud,
            transfers=corpus.histories.transfers,
            outcomes=list(self._outcomes(corpus)),
        )

    def _outcomes(self, corpus: Corpus) -> Iterator[TrialResult]:
        contenders = [make(corpus, self.options) for make in CONTENDERS]

        def score(trial: Trial) -> tuple[Trial, Scores]:
            able = contenders if len(set(trial.training.values())) == 2 else []
            return trial, {row: s for c in able for row, s in c.scores(trial).items()}

        for horizon in Horizon:
            trials = [t for t in fold_trials(corpus, horizon) if t.testing]
            trials.append(time_trial(corpus, horizon))
            tracked = self.progress.track(trials, description=f"{corpus.name}: {horizon}")
            *folds, in_time = map(score, tracked)
            pooled = self._outcome(corpus, Split.FOLDS, folds)
            yield pooled
            for trial, scores in folds:
                if trial.part == HOLDOUT and scores.keys() - pooled.models.keys():
                    yield self._outcome(corpus, Split.HOLDOUT, [(trial, scores)])
            yield self._outcome(corpus, Split.TIME, [in_time])

    def _outcome(self, corpus: Corpus, split: Split, scored: ScoredTrials) -> TrialResult:
        is_fraud = np.array([corpus.labels[t] for trial, _ in scored for t in trial.testing])
        trial, first = scored[0]
        pooled = {
            row: np.concatenate([scores[row] for _, scores in scored])
            for row in first
            if all(row in scores for _, scores in scored) and 0 < is_fraud.mean() < 1
        }
        return TrialResult(
            horizon=trial.horizon,
            split=split,
            fraud_tokens=int(is_fraud.sum()),
            benign_tokens=int((~is_fraud).sum()),
            models={
                row: StudyFigures.of(is_fraud, s, self.options.seed) for row, s in pooled.items()
            },
            curves={row: Curves.of(is_fraud, s) for row, s in pooled.items() if self.with_curves},
            cut_seconds=trial.cut_seconds,
        )
