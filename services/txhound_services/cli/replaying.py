from txhound_services.cli.replay import replay_source as replay_source
