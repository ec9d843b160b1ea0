from txhound_services.forwarder.alert import trial as trial
