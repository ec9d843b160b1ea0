"""`txhound explain`: why an address has an alert, or has none."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from txhound.chain.addresses import parse_address
from txhound.chain.networks import NETWORKS
from txhound.errors import InputError
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import note, print_json, progress_bars

if TYPE_CHECKING:
    from txhound.analysis.explain import Explanation, TokenExplanation


def explain(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The address to explain.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Chain history. Not needed with --state."),
    ] = None,
    state: options.StateOption = None,
    as_json: options.JsonOption = False,
    internals: Annotated[
        bool, typer.Option("--internals", help="Also show the wallet models' scores and features.")
    ] = False,
    chain: options.ChainOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    max_addresses: options.MaxAddresses = None,
    allow: options.AllowOption = None,
    watch: options.WatchOption = None,
    labels: options.LabelsOption = True,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
) -> None:
    """Show what an address did and how it scores, or why it has no alert."""
    wanted = parse_address(address)
    if not paths and not state:
        raise InputError("give files of chain history, or --state FILE")
    from txhound.analysis.explain import explain as explain_address
    from txhound.analysis.explain import explanation_document
    from txhound.labels.store import stored_labels
    from txhound.scan_job import ScanJob
    from txhound.sources.history import files_source

    lists = {"allow": allow or None, "watch": watch or None}
    settings = load_settings(
        config, model=model, device=device, max_addresses=max_addresses, **lists
    )
    source = files_source(paths or [], settings, skip_bad_rows=skip_bad_rows)
    stored = stored_labels(settings) if labels else ()
    job = ScanJob(source, settings, chain=chain, state=state, labels=stored)
    for text in job.notes:
        note(text)
    with progress_bars() as progress:
        bar = progress.add_task("Scanning", total=job.expected_rows)
        for batch, _ in job.run():
            progress.advance(bar, batch.rows)
    result = explain_address(job.pipeline, wanted)
    if not as_json:
        typer.echo("\n".join(_explanation_lines(result, internals or settings.model_internals)))
        return
    print_json(explanation_document(result))


def _explanation_lines(result: "Explanation", with_internals: bool) -> Iterator[str]:
    from txhound.alerts.wording import listing_of
    from txhound.chain.amounts import format_coins
    from txhound.models.reasons import in_words
    from txhound.wallets.features import WALLET_FEATURES

    network = NETWORKS[result.chain]
    subject = f"{result.address} on {network.title}"
    for finding in [*result.findings, *result.named_in]:
        yield f"{finding.severity} finding {finding.uid}: {finding.title}"
        yield f"  Its role: {', '.join(finding.roles)}."
        yield from (f"  {reason}" for reason in finding.reasons)
        yield ""
    if result.labels:
        yield from (*map(listing_of, result.labels), "")
    if result.token:
        yield from _token_lines(result.token, f"{subject}, as a token", result.bundle_version)
        if result.score is None:
            return
        subject = f"\n{subject}, as a wallet"
    yield from _status_lines(result, subject, result.bundle_version)
    if result.score is None:
        return
    yield from _section("What it did", result.reasons)
    if result.neighbours:
        yield "\nLargest counterparties"
    for neighbour in result.neighbours:
        paid = format_coins(neighbour.paid_to_suspect, network.coin)
        received = format_coins(neighbour.paid_by_suspect, network.coin)
        yield f"  {neighbour.address}  paid it {paid}, was paid {received}"
    if not with_internals:
        return
    yield from _section("Scores of each model", _model_scores(result))
    yield from _section("Reasons that raise its score most", result.model_reasons)
    yield "\nFeatures"
    for name, value in result.features.items():
        shown = "-" if value is None else in_words(value, WALLET_FEATURES[name].unit, network.coin)
        yield f"  {name:34}{shown}"


def _token_lines(token: "TokenExplanation", subject: str, bundle: str) -> Iterator[str]:
    from txhound.models.reasons import in_words
    from txhound.tokens.features import TOKEN_FEATURES

    yield from _status_lines(token, subject, bundle)
    yield from _section("Scores of each model", _model_scores(token))
    yield from _section("Reasons that raise its score most", token.reasons)
    if token.related:
        yield "\nRelated tokens"
    for related in token.related:
        creator = ", the creator among them" if related.same_creator else ""
        yield (
            f"  {related.address}  weight {related.weight:.2f}, "
            f"shared holders: {related.shared_wallets}{creator}"
        )
    if token.features:
        yield "\nFeatures"
    for name, value in token.features.items():
        shown = "-" if value is None else in_words(value, TOKEN_FEATURES[name].unit, "")
        yield f"  {name:28}{shown}"


def _status_lines(
    result: "Explanation | TokenExplanation", subject: str, bundle: str
) -> Iterator[str]:
    yield f"{subject}: {result.status}"
    yield result.summary
    if result.score is not None:
        yield f"\nScore at block {result.last_block}: {result.score:.4f}"
        yield f"Threshold of bundle {bundle}: {result.threshold:.4f}"


def _model_scores(result: "Explanation | TokenExplanation") -> list[str]:
    return [f"{model} {score:.4f}" for model, score in result.model_scores.items()]


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield f"\n{title}"
        yield from (f"  {line}" for line in lines)
