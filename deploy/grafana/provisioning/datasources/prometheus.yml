apiVersion: 1

datasources:
  - name: Prometheus
    uid: txhound-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    jsonData:
      # The scrape interval. $__rate_interval is at least four times this.
      timeInterval: 15s
