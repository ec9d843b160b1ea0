from txhound.analysis.estimates import Estimate
from txhound_training.evaluation.evasion import Evasion, Recalls
from txhound_training.evaluation.report.blocks import EvaluationReport, Section, Table


def evasion_report(evasion: Evasion) -> EvaluationReport:
    folders = evasion.folders + ([evasion.pooled] if len(evasion.folders) > 1 else [])
    recall = Table(
        ["Folder", "Frauds", "Clean", "Random search", "Greedy search", "PPO", "Best of the three"],
        [_row(f, f.clean, f.random_search, f.greedy, f.ppo, f.strongest) for f in folders],
    )
    alerted = Table(
        ["Folder", "Frauds", "Clean", "Attacked"],
        [_row(f, f.alerted_clean, f.alerted_attacked) for f in folders],
    )
    levels = Table(list(evasion.mean_levels), [[f"{x:.2f}" for x in evasion.mean_levels.values()]])
    return EvaluationReport(
        f"Bundle {evasion.bundle_version} under attack",
        f"Each fraud wallet may spend {evasion.budget:.0%} of its takings on hiding. "
        "Brackets hold 95% intervals.",
        [
            Section("Recall at 1% false positives, at last activity", [recall]),
            Section("Ever flagged, at the bundle's own threshold", [alerted]),
            Section("The PPO fraudster's mean level of each move, from 0 to 3", [levels]),
        ],
    )


def _row(folder: Recalls, *shares: Estimate) -> list[str]:
    cells = (f"{share.value:.1%} [{share.low:.1%}, {share.high:.1%}]" for share in shares)
    return [folder.name, f"{folder.fraud_wallets:,}", *cells]
