"""Every metric, declared once. docs/monitoring.md lists them, and a test keeps it complete."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_QUICK_SECONDS = (1e-4, 3e-4, *_SECONDS)
# A block's time is in whole seconds, and confirmations can add many minutes.
_BLOCK_SECONDS = (0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 20, 30, 60, 120, 300, 600, 900, 1200, 3600)

MESSAGES = Counter("txhound_messages", "Messages handled", ["topic"])
HANDLING = Histogram("txhound_handling_seconds", "Time per message", ["topic"], buckets=_SECONDS)
LAG = Gauge("txhound_lag_messages", "Messages not yet handled", ["topic", "partition"])
DEAD_LETTERS = Counter("txhound_dead_letters", "Messages that could not be used", ["topic"])
HEALTHY = Gauge("txhound_healthy", "1 while /health answers 200")
SNAPSHOT_PAUSE = Histogram(
    "txhound_snapshot_pause_seconds", "Time that a snapshot held up the stream", buckets=_SECONDS
)
STAGE = Histogram("txhound_stage_seconds", "Time per batch", ["stage"], buckets=_QUICK_SECONDS)

STATE_ENTRIES = Gauge("txhound_state_entries", "Entries of a store in memory", ["chain", "part"])
STATE_CAPACITY = Gauge("txhound_state_capacity", "The size of its cache", ["chain", "part"])
STATE_BYTES = Gauge("txhound_state_bytes", "About how large those entries are", ["chain", "part"])
STATE_EVICTIONS = Counter("txhound_state_evictions", "Entries that left memory", ["chain", "part"])
STATE_REACH = Gauge("txhound_state_reach_seconds", "How far back it remembers", ["chain", "part"])
STATE_CUT_SHORT = Gauge(
    "txhound_state_cut_short", "1 if the disk limit has cut it short", ["chain", "part"]
)
DISK_BYTES = Gauge("txhound_state_disk_bytes", "The size of a stage's database", ["chain", "stage"])
DISK_LIMIT = Gauge(
    "txhound_state_disk_limit_bytes", "The size at which it forgets", ["chain", "stage"]
)

TRANSACTIONS = Counter("txhound_transactions", "Transactions applied", ["chain"])
REPEATED_RECORDS = Counter(
    "txhound_repeated_records", "Records passed over as their block was already applied", ["chain"]
)
LAST_BLOCK = Gauge("txhound_last_block", "The latest block applied", ["chain"])
TRACKED_ADDRESSES = Gauge("txhound_tracked_addresses", "Wallets in the feature state", ["chain"])
TRACKED_CONTRACTS = Gauge("txhound_tracked_contracts", "Tokens in the feature state", ["chain"])
EVICTIONS = Counter("txhound_evictions", "Wallets that left memory for the disk", ["chain"])
WALLETS_SCORED = Counter("txhound_wallets_scored", "Wallets scored", ["chain"])
CONTRACTS_SCORED = Counter("txhound_contracts_scored", "Tokens scored", ["chain"])
INFERENCE = Histogram(
    "txhound_inference_seconds", "One run of a model", ["model"], buckets=_QUICK_SECONDS
)
DEVICE = Gauge("txhound_device", "1 for the device that models run on", ["asked", "used"])
CPU_FALLBACK = Gauge("txhound_cpu_fallback", "1 if CUDA was expected and is not in use", ["asked"])
VRAM_TOTAL = Gauge("txhound_vram_total_bytes", "A GPU's memory", ["gpu"])
VRAM_USED = Gauge("txhound_vram_used_bytes", "Of that, in use by any process", ["gpu"])
VRAM_OWN = Gauge("txhound_vram_own_bytes", "Of that, in use by this process", ["gpu"])
GPU_BUSY = Gauge("txhound_gpu_busy_ratio", "The share of time that it ran a kernel", ["gpu"])
WAITING_BATCHES = Gauge(
    "txhound_waiting_batches", "Scored batches that wait for an earlier one", ["chain"]
)
ALERTS = Counter("txhound_alerts", "Alerts sent", ["chain", "detector"])
GRADED_ALERTS = Counter(
    "txhound_graded_alerts",
    "Alerts sent, without closures",
    ["chain", "detector", "severity", "source"],
)
EXAMINED_TIME = Gauge(
    "txhound_examined_timestamp_seconds", "The latest followed block that is done", ["chain"]
)
BLOCK_TO_ALERT = Histogram(
    "txhound_block_to_alert_seconds",
    "From a live block's own time until it is done",
    ["chain"],
    buckets=_BLOCK_SECONDS,
)
LATENCY = Histogram(
    "txhound_latency_seconds", "From the raw topic to the alerter", ["chain"], buckets=_SECONDS
)
GRAPH_TRANSFERS = Counter("txhound_graph_transfers", "Transfers written to Neo4j", ["chain"])

FORWARDED = Counter("txhound_forwarded", "Alerts dealt with", ["destination", "outcome"])
FORWARD_FAILURES = Counter("txhound_forward_failures", "Requests that failed", ["destination"])
FORWARD_LAG = Gauge("txhound_forward_lag_alerts", "Alerts waiting", ["destination", "partition"])
FORWARD_PAUSED = Gauge("txhound_forward_paused", "1 while requests fail", ["destination"])

API_CALLS = Counter("txhound_api_calls", "Calls that the API answered", ["status"])
API_SECONDS = Histogram("txhound_api_seconds", "Time per call", buckets=_QUICK_SECONDS)

BUNDLE = Gauge("txhound_bundle", "1 for the bundle in force", ["chain", "version"])
BUNDLE_REFUSALS = Counter("txhound_bundle_refusals", "Orders or batches whose bundle was unusable")
SHADOW_SCORES = Counter("txhound_shadow_scores", "Wallets that a candidate scored too", ["chain"])
SHADOW_FLAGS = Counter("txhound_shadow_flags", "Of those, over the threshold", ["chain", "by"])
ARCHIVED_BLOCK = Gauge("txhound_archived_block", "The latest block in the archive", ["chain"])
SCORE_DRIFT = Gauge("txhound_score_drift", "PSI of recent scores against earlier ones")
SCORE_PSI = Gauge("txhound_score_psi", "Drift of a scorer's scores", ["chain", "kind", "against"])
FEATURE_PSI = Gauge(
    "txhound_feature_psi", "Drift of a feature", ["chain", "kind", "against", "feature"]
)
RETRAININGS = Counter("txhound_retrainings", "Retrainings that ended", ["outcome"])

HEAD_BLOCK = Gauge("txhound_head_block", "The node's latest block", ["chain"])
HEAD_TIME = Gauge("txhound_head_timestamp_seconds", "The time of that block", ["chain"])
CONFIRMATION_WAIT = Gauge(
    "txhound_confirmation_seconds", "From the latest confirmed block to the head", ["chain"]
)
FOLLOWED_BLOCK = Gauge("txhound_followed_block", "The latest block that was passed on", ["chain"])
REORGS = Counter("txhound_reorgs", "Reorgs", ["chain"])
ORPHANED_BLOCKS = Counter("txhound_orphaned_blocks", "Blocks that reorgs removed", ["chain"])
NODE_FAILURES = Counter("txhound_node_failures", "Calls to a node that failed", ["node"])
