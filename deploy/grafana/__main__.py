"""Defines the three dashboards. `python -m deploy.grafana` writes the JSON that Grafana loads."""

import json
from pathlib import Path

from deploy.grafana.panels import (
    Json,
    bars,
    choice,
    counts,
    dashboard,
    graph,
    heading,
    names,
    stat,
    states,
)
from txhound.chain.networks import BUILT_IN

FOLDER = Path(__file__).with_name("dashboards")

CHAINS = choice("chain", list(BUILT_IN))
CHAIN = '{chain=~"$chain"}'
BEHIND = f"chain:txhound_behind:seconds{CHAIN}"
GRADED = 'txhound_graded_alerts_total{chain=~"$chain", source=~"$source"}'
MAIN_MEMORIES = {
    "wallets": "features",
    "payees": "rules.address-poisoning.ledger",
    "approvals": "rules.approval-drain.grants",
    "findings": "alerter.incidents",
}
SEVERITY_COLOURS = {"critical": "dark-red", "high": "red", "medium": "orange", "low": "blue"}


def rate(by: str, counter: str) -> str:
    return f"sum by ({by}) (rate({counter}[$__rate_interval]))"


def increase(by: str, counter: str, over: str = "$__interval") -> str:
    # An increase over a bar's own interval would miss what happened between two bars.
    if over == "$__interval":
        return f"{rate(by, counter)} * $__interval_ms / 1000"
    return f"round(sum by ({by}) (increase({counter}[{over}])))"


def quantiles(by: str, histogram: str, only: str = "", *shares: float) -> dict[str, str]:
    """Return queries for a histogram's quantiles, without the idle series, which give NaN."""
    buckets = rate(f"le, {by}", f"{histogram}_bucket{only}")
    return {
        f"{{{{{by}}}}} p{share * 100:.0f}": f"histogram_quantile({share}, {buckets}) > 0"
        for share in shares or (0.5, 0.99)
    }


# fmt: off
PIPELINE = dashboard(
    "pipeline", "1h", [CHAINS],
    [
        stat("Behind the chain", "The age of the latest examined block, less the wait for "
             "confirmations. Only for chains that are followed.", "s",
             {"{{chain}}": BEHIND}, orange=60, red=120),
        states("Services", "Each that has run in the last day.",
               {"{{service}}": "min by (service) (txhound_healthy)"
                               " or service:txhound_processes:count - 1"},
               {1: "working", 0: "stalled", -1: "down"}, good=1),
        stat("Trouble", "See docs/runbook.md. Dead letters are of the time range.", "short",
             {"rules firing": 'count(ALERTS{alertname=~"Txhound.+", alertstate="firing"})'
                              " or vector(0)",
              "dead letters": "round(sum(increase(txhound_dead_letters_total[$__range])))"
                              " or vector(0)"}, red=1),
    ],
    heading("Keeping up"),
    [
        graph("Behind the chain", "TxhoundBehind fires above the line.", "s",
              {"{{chain}}": BEHIND}, red=120),
        graph("Transactions", "Applied, per second.", "ops",
              {"{{chain}}": rate("chain", f"txhound_transactions_total{CHAIN}")}),
        graph("Consumer lag", "Messages that wait, of all chains.", "short",
              {"{{service}}: {{topic}}": "sum by (service, topic) (txhound_lag_messages)"},
              orange=100),
    ],
    heading("Latency"),
    [
        graph("From block to alert", "From a live block's own time, so with the node's delay and "
              "any confirmations.", "s",
              quantiles("chain", "txhound_block_to_alert_seconds", CHAIN)),
        graph("Inside txhound", "From sending a block to sending its alerts, queues included.", "s",
              quantiles("chain", "txhound_latency_seconds", CHAIN)),
        graph("Stages", "Time per batch, of all chains.", "s",
              quantiles("stage", "txhound_stage_seconds", "", 0.99)),
    ],
    heading("Nodes"),
    [
        graph("Head age", "The age of the node's latest block. If it grows, look to the node.", "s",
              {"{{chain}}": "clamp_min(time() - max by (chain) "
                            f"(txhound_head_timestamp_seconds{CHAIN}), 0)"}),
        counts("Reorgs", "Their alerts are closed, unless the new blocks raise them again.",
               {"{{chain}}": increase("chain", f"txhound_reorgs_total{CHAIN}")}),
        counts("Failed calls", "They are tried again, on another node if there is one.",
               {"{{node}}": increase("node", "txhound_node_failures_total")}),
    ],
    heading("State"),
    [
        graph("How far back memory reaches", "In chain time. It grows until a store's retention, "
              "and falls when the disk limit drops the oldest blocks.", "s",
              {f"{{{{chain}}}} {name}": "min by (chain) (txhound_state_reach_seconds"
                                        f'{{chain=~"$chain", part="{part}"}})'
               for name, part in MAIN_MEMORIES.items()}),
        graph("Disk against its limit", "Each database as a share of state_gigabytes. At 100% its "
              "oldest blocks are forgotten.", "percentunit",
              {"{{chain}} {{stage}}": f"max by (chain, stage) (txhound_state_disk_bytes{CHAIN}"
                                      " / txhound_state_disk_limit_bytes)"},
              orange=0.8, red=1),
        states("Memory", "Whether the disk limit has dropped blocks that a detector still needs.",
               {"{{chain}}": f"max by (chain) (txhound_state_cut_short{CHAIN})"},
               {0: "whole", 1: "cut short"}, good=0),
    ],
    [
        bars("Fullest caches", "Entries in memory against the cache's size. A full cache is "
             "normal, and loses nothing.", "percentunit",
             {"{{chain}} {{part}}": "sort_desc(topk(6, max by (chain, part) "
                                    f"(txhound_state_entries{CHAIN} / txhound_state_capacity)))"}),
        graph("Evictions to disk", "Entries that left memory, per second. They are read back when "
              "needed, which costs only time.", "ops",
              {"{{part}}": f"{rate('part', f'txhound_state_evictions_total{CHAIN}')} > 0",
               "all": rate("job", f"txhound_state_evictions_total{CHAIN}")}),
        graph("Cache size", "An estimate. Parts under 10 kB are left out.", "bytes",
              {"{{part}}": f"sum by (part) (txhound_state_bytes{CHAIN}) > 1e4"}),
    ],
    heading("Processes"),
    [
        graph("Memory", "Resident, of all a service's processes.", "bytes",
              {"{{service}}": 'sum by (service) (process_resident_memory_bytes{job="txhound"})'}),
        graph("CPU", "100% is one core.", "percentunit",
              {"{{service}}": rate("service", 'process_cpu_seconds_total{job="txhound"}')}),
        graph("Snapshot pause", "How long a snapshot held up the stream.", "s",
              quantiles("service", "txhound_snapshot_pause_seconds", "", 0.99)),
    ],
)

MODELS = dashboard(
    "models and GPU", "6h", [CHAINS],
    [
        names("Bundle in force", "`txhound models` changes it.",
              {"{{chain}}: {{version}}": f"max by (chain, version) (txhound_bundle{CHAIN})"}),
        stat("Processes by device", "Where the models really run.", "short",
             {"{{used}}": "sum by (used) (txhound_device)"}),
        states("Fall-back to CPU", "A GPU was expected, and is not in use.",
               {"": "max(txhound_cpu_fallback)"}, {0: "no", 1: "yes"}, good=0),
        stat("Bundle refusals", "In the time range.", "short",
             {"": increase("job", "txhound_bundle_refusals_total", "$__range")}, red=1),
    ],
    heading("Inference"),
    [
        graph("Time per run", "Of all chains. A scorer that is behind makes larger runs.", "s",
              quantiles("model", "txhound_inference_seconds", "", 0.99)),
        graph("Time spent in each model", "100% is all the time of one scorer.", "percentunit",
              {"{{model}}": rate("model", "txhound_inference_seconds_sum")}),
        graph("Scores", "Per second.", "ops",
              {"{{chain}} wallets": rate("chain", f"txhound_wallets_scored_total{CHAIN}"),
               "{{chain}} tokens": rate("chain", f"txhound_contracts_scored_total{CHAIN}")}),
    ],
    heading("Drift and candidates"),
    [
        graph("Drift of scores", "PSI. Empty until a scorer has a full window to compare.", "none",
              {"{{chain}} {{kind}}": f"max by (chain, kind) (txhound_score_psi{CHAIN})"},
              orange=0.1, red=0.25),
        bars("Features that drift most", "PSI of the latest window.", "none",
             {"{{chain}} {{kind}} {{feature}}": "sort_desc(topk(6, max by (chain, kind, feature) "
                                                f"(txhound_feature_psi{CHAIN})))"},
             orange=0.1, red=0.25),
        graph("Flags in shadow", "While a candidate is scored beside the active bundle.", "ops",
              {"{{by}}": rate("by", f"txhound_shadow_flags_total{CHAIN}")}),
    ],
    heading("GPU (empty without one)"),
    [
        graph("VRAM", "From NVML. In a container it may not tell a scorer's own share.", "bytes",
              {"GPU {{gpu}} total": "max by (gpu) (txhound_vram_total_bytes)",
               "GPU {{gpu}} used": "max by (gpu) (txhound_vram_used_bytes)",
               "{{instance}}": "txhound_vram_own_bytes"}),
        graph("GPU load", "The share of time that it ran a kernel.", "percentunit",
              {"GPU {{gpu}}": "max by (gpu) (txhound_gpu_busy_ratio)"}),
    ],
)

DETECTIONS = dashboard(
    "detections", "24h", [CHAINS, choice("source", ["live", "replay"])],
    [
        stat("Alerts", "New findings and updates in the time range, without closures.", "short",
             {"{{severity}}": increase("severity", GRADED, "$__range")}),
        stat("Behind the chain", "No alerts is good news only while this is green.", "s",
             {"{{chain}}": BEHIND}, orange=60, red=120),
        stat("Coverage gaps", "Runs of blocks that went unexamined, in the time range.", "short",
             {"": increase("job", 'txhound_alerts_total{chain=~"$chain", detector="coverage-gap"}',
                           "$__range")}, red=1),
    ],
    [
        counts("Alerts by severity", "Without closures.",
               {"{{severity}}": increase("severity", GRADED)}, SEVERITY_COLOURS),
        counts("Alerts by detector", "An incident counts under the first of its detectors.",
               {"{{detector}}": increase("detector", GRADED) + " > 0"}),
    ],
    [
        bars("Busiest detectors", "Alerts in the time range.", "short",
             {"{{chain}} {{detector}}":
              f"sort_desc(topk(8, {increase('chain, detector', GRADED, '$__range')} > 0))"}),
        graph("Incidents in memory", "Open, closed or unsent. Older ones are on disk.", "short",
              {"{{chain}}": "max by (chain) "
                            '(txhound_state_entries{chain=~"$chain", part="alerter.incidents"})'}),
    ],
    heading("Forwarding (empty without a forwarder)"),
    [
        states("Destinations", "Whether the latest request succeeded.",
               {"{{destination}}": "max by (destination) (txhound_forward_paused)"},
               {0: "reached", 1: "failing"}, good=0),
        counts("Forwarded", "Of all chains. A destination skips what it did not ask for.",
               {"{{destination}} {{outcome}}":
                increase("destination, outcome", "txhound_forwarded_total")}),
        graph("Alerts waiting", "Of all chains.", "short",
              {"{{destination}}": "sum by (destination) (txhound_forward_lag_alerts)"}),
    ],
)
# fmt: on

DASHBOARDS = {"pipeline.json": PIPELINE, "models.json": MODELS, "detections.json": DETECTIONS}


def rendered(board: Json) -> str:
    """Return a dashboard's JSON with one panel on each line, which keeps diffs short."""
    panels = ",\n".join(map(json.dumps, board["panels"]))
    return json.dumps(board | {"panels": []}).removesuffix("]}") + f"\n{panels}\n]}}\n"


if __name__ == "__main__":
    for name, board in DASHBOARDS.items():
        (FOLDER / name).write_text(rendered(board), encoding="utf-8")
