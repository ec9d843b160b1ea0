from txhound_services.forwarder.delivery import endpoints_of as endpoints_of
