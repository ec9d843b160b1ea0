"""`txhound inspect`: what was read."""

import json

from txhound_services.cli.console import say
from txhound_services.cli.options import ChainOption, ConfigOption, Paths, SkipBadRows


def inspect(
    paths: Paths,
    chain: ChainOption = None,
    skip_bad_rows: SkipBadRows = False,
    config: ConfigOption = None,
) -> None:
    """Read files of chain history and print what they hold, as one JSON object."""
    from txhound.settings import load_settings
    from txhound.sources.history import files_source
    from txhound.sources.summary import summarise

    history = files_source(paths, load_settings(config), skip_bad_rows=skip_bad_rows)(chain)
    for note in history.notes:
        say(note)
    print(json.dumps(summarise(history), indent=2))
