# For `txhound up` and `txhound follow` on this host. See docs/monitoring.md.
# A port that was never in use shows as a target that is down, and raises no alert.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: txhound
    static_configs:
      - labels: {service: features}
        targets: ["127.0.0.1:9470"]
      - labels: {service: scorer}
        targets:
          - 127.0.0.1:9471
          - 127.0.0.1:9481
          - 127.0.0.1:9491
          - 127.0.0.1:9501
          - 127.0.0.1:9511
          - 127.0.0.1:9521
      - labels: {service: alerter}
        targets: ["127.0.0.1:9472"]
      - labels: {service: graph}
        targets: ["127.0.0.1:9473"]
      - labels: {service: follow}
        targets: ["127.0.0.1:9474", "127.0.0.1:9484", "127.0.0.1:9494"]
      - labels: {service: trainer}
        targets: ["127.0.0.1:9475"]
      - labels: {service: forwarder}
        targets: ["127.0.0.1:9476"]
      - labels: {service: api}
        targets: ["127.0.0.1:9477"]
