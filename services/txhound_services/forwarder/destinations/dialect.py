from txhound_services.forwarder.formats import Fate as Fate
