"""`txhound measure`: how fast a bundle's models run on a device, beside the CPU."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Annotated

import typer

from txhound.settings import Device, Settings, load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import say

if TYPE_CHECKING:
    from txhound.models.bundle import Bundle
    from txhound.pipeline import FeatureBatch
    from txhound.tokens.captures import TokenCaptures

# About a live block's worth, and a batch of a replay.
_WALLETS, _TOKENS = (64, 8192), (8, 1024)
_LEAST_RUNS = 3
_ROW = "{:<7}{:>15}{:>13}{:>11}{:>10}{:>12}{:>10}"


def measure(
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each row.")] = 2,
    config: options.ConfigOption = None,
) -> None:
    """Measure the models' throughput, latency and VRAM on a device, beside the CPU."""
    import numpy as np

    from txhound.models.bundle import load_bundle
    from txhound.pipeline import Scorer
    from txhound_services.kafka.meters import own_vram_bytes

    settings = load_settings(config, model=model, device=device)
    bundle = load_bundle(settings.model)
    asked = Scorer(bundle, settings).wallets
    say(f"Bundle {bundle.manifest.version}, device {asked.device}, on simulated records")
    due, on_cpu = _simulated(settings), dict[str, float]()
    typer.echo(
        _ROW.format("Device", "Batch", "A second", "Median ms", "p99 ms", "Times CPU", "VRAM MB")
    )
    for used in dict.fromkeys([Device.CPU, asked.used]):
        on_device = settings.model_copy(update={"device": used})
        for size, unit, work in _workloads(bundle, on_device, due):
            batch, times = f"{size:,} {unit}", _times_of(work, seconds)
            rate, (median, p99) = size / np.mean(times), 1000 * np.percentile(times, [50, 99])
            vram = own_vram_bytes() if used is Device.CUDA else math.nan
            figures = f"{rate:,.0f}", f"{median:.2f}", f"{p99:.2f}"
            ratio = f"{rate / on_cpu.setdefault(batch, float(rate)):.2f}"
            megabytes = "-" if math.isnan(vram) else f"{vram / 1e6:,.0f}"
            typer.echo(_ROW.format(used, batch, *figures, ratio, megabytes))


def _simulated(settings: Settings) -> "FeatureBatch":
    """Return the wallets and tokens that are due a score in the demo's chain."""
    from txhound.chain.networks import ETHEREUM
    from txhound.pipeline import FeatureStage
    from txhound_services.cli.demo import demo_chain

    with FeatureStage(ETHEREUM, settings).start(demo_chain()[0].records) as run:
        return run.due


def _workloads(
    bundle: "Bundle", settings: Settings, due: "FeatureBatch"
) -> Iterator[tuple[int, str, Callable[[], object]]]:
    """Yield each size of batch with a function that scores one, from records to scores."""
    import numpy as np

    from txhound.pipeline import Scorer

    scorer, calls = Scorer(bundle, settings), count()
    for size in _WALLETS:
        wallets = due.wallets.take(np.linspace(0, len(due.wallets) - 1, size).astype(int))
        yield size, "wallets", partial(scorer.wallets.score, wallets)

    def score_unseen(tokens: "TokenCaptures") -> object:
        # A graph that has not changed would come from the scorer's cache.
        tokens.graphs["last_block"] = next(calls)
        return scorer.tokens.score(tokens)

    for size in _TOKENS if bundle.manifest.contracts else ():
        tokens = due.tokens.take(np.linspace(0, len(due.tokens) - 1, size).astype(int))
        yield size, "tokens", partial(score_unseen, tokens)


def _times_of(work: Callable[[], object], seconds: float) -> list[float]:
    work()
    times, deadline = list[float](), time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline or len(times) < _LEAST_RUNS:
        work()
        times.append(time.perf_counter() - started)
    return times
