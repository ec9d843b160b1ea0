"""`txhound rules`: lists the rules, and tries one on files or past blocks."""

from typing import Annotated

import msgspec
import typer

from txhound.chain.amounts import format_count
from txhound.errors import InputError, printable
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import say

rules = typer.Typer(no_args_is_help=True, help="List the rules, and try one on past blocks.")


@rules.command("list")
def list_(config: options.ConfigOption = None) -> None:
    """Check the rules' settings, and list the built-in rules, your own and the plug-ins."""
    from txhound.rules.own.declared import DeclaredOptions
    from txhound.rules.own.plugins import PluginRule, installed_plugins
    from txhound.rules.registry import configured

    for rule in configured(load_settings(config).rules):
        origin, about = "built in", rule.type.__doc__ or ""
        if isinstance(rule.options, DeclaredOptions):
            origin, about = (
                "settings",
                f"{rule.options.event or rule.options.on} where {rule.options.when}",
            )
        elif rule.type is PluginRule:
            origin, about = "plug-in", installed_plugins()[rule.name].value
        state = "on" if rule.is_enabled else "off"
        summary = printable(" ".join(about.partition("\n\n")[0].split()))[:200]
        typer.echo(f"{rule.name:24} {state:3}  {origin:8}  {summary}")


@rules.command("test")
def try_rule(
    name: Annotated[str, typer.Argument(metavar="RULE", help="It is run even if it is off.")],
    paths: options.PathsOrNode = None,
    chain: options.ChainOption = None,
    node: options.NodeOption = None,
    from_block: options.FromBlock = None,
    to_block: options.ToBlock = None,
    traces: options.TracesOption = None,
    watch: options.WatchOption = None,
    labels: options.LabelsOption = True,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print its alerts, as `scan` does.")
    ] = False,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
) -> None:
    """Show what one rule finds in files or in a node's past blocks. Nothing is sent or saved."""
    from txhound.alerts.ocsf import replay_alert
    from txhound.alerts.signal import GAP_DETECTOR
    from txhound.labels.store import stored_labels
    from txhound.rules.registry import RULES, configured
    from txhound.scan_job import ScanJob

    reading = options.SourceOptions(paths, node, traces, from_block, to_block, skip_bad_rows)
    settings = reading.settings(config, watch=watch or None, gather_seconds=0)
    name, every = name.lower().replace("_", "-"), configured(settings.rules)
    if name not in (names := [rule.name for rule in every]):
        raise InputError(f"{name!r} is not a rule. These are: {', '.join(names)}")
    # Built-in rules build on each other's work, so they stay as they are.
    chosen = {
        it.name: {**settings.rules.get(it.name, {}), "enabled": it.name == name}
        for it in every
        if it.name == name or it.type not in RULES
    }
    settings = settings.model_copy(update={"rules": settings.rules | chosen})
    job = ScanJob(
        reading.source(settings),
        settings,
        chain=chain,
        first_block=from_block or 0,
        last_block=to_block,
        labels=stored_labels(settings) if labels else (),
    )
    seen, has_failed = set(), False
    for finding in (finding for _, result in job.run() for finding in result.findings):
        signals = finding.rule_signals
        has_failed |= any((it.detector, it.kind) == (GAP_DETECTOR, name) for it in signals)
        fresh = [it for it in signals if it.detector == name and it not in seen]
        seen.update(fresh)
        if as_json and fresh:
            typer.echo(msgspec.json.encode(replay_alert(finding)))
        for signal in () if as_json else fresh:
            hashed = next((it.transaction_hash for it in signal.transfers), None) or "-"
            typer.echo(
                f"{signal.block_number}  {signal.severity.name:8}  {hashed}  {signal.reason}"
            )
    times, records = format_count(len(seen), "time"), format_count(job.scanned.rows, "record")
    say(f"{name} matched {times} in {records}.")
    if has_failed:
        raise InputError(f"{name} failed on some blocks: its error is above")
