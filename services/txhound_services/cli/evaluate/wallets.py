"""`txhound evaluate` on labelled wallets. Each gives its figures and its report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from txhound.chain.networks import Chain
from txhound_services.cli.console import progress_bars

if TYPE_CHECKING:
    from txhound.models.bundle import Bundle
    from txhound_training.datasets.folders import LabelledFolder
    from txhound_training.evaluation.report.blocks import EvaluationReport


def of_bundle(
    bundle: "Bundle",
    folders: Sequence["LabelledFolder"],
    chain: Chain,
    seed: int,
    *,
    all_wallets: bool,
    across: bool,
    illustrated: bool,
) -> tuple[object, "EvaluationReport"]:
    from txhound_training.evaluation.evaluate import evaluate as evaluate_bundle
    from txhound_training.evaluation.tables import bundle_report

    with progress_bars() as progress:
        evaluation = evaluate_bundle(
            bundle,
            folders,
            chain,
            progress,
            all_wallets=all_wallets,
            across_folders=across,
            with_curves=illustrated,
            seed=seed,
        )
    return evaluation, bundle_report(evaluation)


def under_attack(
    bundle: "Bundle",
    folders: Sequence["LabelledFolder"],
    chain: Chain,
    seed: int,
    steps: int,
    *,
    all_wallets: bool,
) -> tuple[object, "EvaluationReport"]:
    from txhound_training.datasets.split import HOLDOUT, PARTS
    from txhound_training.evaluation.evasion import measure_evasion
    from txhound_training.evaluation.evasion_tables import evasion_report

    parts = PARTS if all_wallets else (HOLDOUT,)
    with progress_bars() as progress:
        evasion = measure_evasion(
            bundle, folders, chain, progress, fraudster_steps=steps, seed=seed, parts=parts
        )
    return evasion, evasion_report(evasion)


def of_paper(
    folders: Sequence["LabelledFolder"], seeds: Sequence[int], *, illustrated: bool
) -> tuple[object, "EvaluationReport"]:
    from txhound_training.research.gcn_ppo.compare import compare
    from txhound_training.research.gcn_ppo.figures import illustrated_report
    from txhound_training.research.gcn_ppo.preset import PAPER
    from txhound_training.research.gcn_ppo.tables import comparison_report

    with progress_bars() as progress:
        comparison, exhibits = compare(folders, PAPER, seeds, progress)
    if illustrated:
        return comparison, illustrated_report(comparison, exhibits)
    return comparison, comparison_report(comparison)
