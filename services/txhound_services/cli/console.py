from txhound_services.cli.outputs import note as note
from txhound_services.cli.outputs import progress_bars as progress_bars
from txhound_services.cli.outputs import say as say
from txhound_services.cli.outputs import saying_notes as saying_notes
