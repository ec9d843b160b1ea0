"""`txhound inspect`: counts of what files of chain history hold."""

import json

from txhound.settings import load_settings
from txhound_services.cli.options import ChainOption, ConfigOption, Paths, SkipBadRows
from txhound_services.cli.outputs import say


def inspect(
    paths: Paths,
    chain: ChainOption = None,
    skip_bad_rows: SkipBadRows = False,
    config: ConfigOption = None,
) -> None:
    """Read files of chain history and print what they hold, as one JSON object."""
    from txhound.sources.history import files_source
    from txhound.sources.summary import summarise

    history = files_source(paths, load_settings(config), skip_bad_rows=skip_bad_rows)(chain)
    for note in history.notes:
        say(note)
    print(json.dumps(summarise(history), indent=2))
