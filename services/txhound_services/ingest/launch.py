from txhound_services.ingest.follow import USUAL_PORT as USUAL_PORT
from txhound_services.ingest.follow import FollowOptions as FollowOptions
from txhound_services.ingest.follow import run_follow as run_follow
