"""`txhound compile`, which does at once what the first large scan would wait for."""

from txhound.settings import load_settings
from txhound_services.cli.outputs import say


def compile_kernels() -> None:
    """Compile the inner loops now, as for an image or an install that will be read-only."""
    from txhound.chain.networks import ETHEREUM
    from txhound.models.bundle import load_bundle
    from txhound.models.code_scorer import CodeScorer
    from txhound.pipeline import FeatureStage, Pipeline
    from txhound.state.kernel_cache import cache_folders
    from txhound_services.cli.demo import demo_chain

    settings = load_settings()
    FeatureStage.warm_up(settings)
    CodeScorer.warm_up()
    simulation, _ = demo_chain()
    Pipeline(ETHEREUM, load_bundle(), settings, quick=True).process(simulation.records)
    for folder in filter(lambda it: it.is_dir(), cache_folders()):
        say(f"Compiled code is kept in {folder}")
