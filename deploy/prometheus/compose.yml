# For docker-compose.yml. See docs/monitoring.md.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: txhound
    # Docker's DNS gives the address of each of a service's running containers.
    dns_sd_configs:
      - names: [features, scorer, scorer-gpu, alerter, graph, follow, trainer, forwarder, api]
        type: A
        port: 9470
        refresh_interval: 15s
    relabel_configs:
      # So scorer-gpu is a scorer, and follow-bsc would be a follow.
      - source_labels: [__meta_dns_name]
        regex: ([a-z]+).*
        target_label: service
