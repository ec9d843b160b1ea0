# promtool test rules deploy/prometheus/rules.test.yml
# Series have a value a minute. `a+bxn` is n + 1 values from a in steps of b, and `_` is none.

rule_files: [rules.yml]

tests:
  - name: nothing answers, and then something does
    interval: 1m
    input_series:
      - {series: 'up{job="txhound", service="features"}', values: 0x9 1x9}
    alert_rule_test:
      - eval_time: 6m
        alertname: TxhoundNotRunning
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No txhound process answers
              runbook: docs/runbook.md#txhoundnotrunning
      - {eval_time: 11m, alertname: TxhoundNotRunning}

  - name: a service is down if it ran before and none of its processes answers
    interval: 1m
    input_series:
      - {series: 'up{job="txhound", service="graph"}', values: 1x4 0x9 1x9}
      # Its container leaves DNS, and comes back at another address.
      - {series: 'up{job="txhound", service="alerter", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="txhound", service="alerter", instance="b"}', values: _x15 1x9}
      - {series: 'up{job="txhound", service="scorer", instance="c"}', values: 1x4 0x19}
      - {series: 'up{job="txhound", service="scorer", instance="d"}', values: 1x24}
      - {series: 'up{job="txhound", service="trainer"}', values: 0x24}
    alert_rule_test:
      - {eval_time: 6m, alertname: TxhoundServiceDown}
      - eval_time: 10m
        alertname: TxhoundServiceDown
        exp_alerts:
          - exp_labels: {service: alerter, severity: critical}
            exp_annotations:
              summary: No alerter process answers
              runbook: docs/runbook.md#txhoundservicedown
          - exp_labels: {service: graph, severity: warning}
            exp_annotations:
              summary: No graph process answers
              runbook: docs/runbook.md#txhoundservicedown
      - {eval_time: 16m, alertname: TxhoundServiceDown}

  - name: a stall outlasts a start, and a refused forwarder has an alert of its own
    interval: 1m
    input_series:
      - {series: 'txhound_healthy{service="features", instance="a"}', values: 0x2 1x4 0x6 1x4}
      - {series: 'txhound_healthy{service="forwarder", instance="b"}', values: 0x19}
      - {series: 'txhound_forward_paused{destination="chat", instance="b"}', values: 1x19}
    alert_rule_test:
      - {eval_time: 2m, alertname: TxhoundStalled}
      - eval_time: 12m
        alertname: TxhoundStalled
        exp_alerts:
          - exp_labels: {service: features, instance: a, severity: critical}
            exp_annotations:
              summary: features at a gets no work done
              runbook: docs/runbook.md#txhoundstalled
      - {eval_time: 16m, alertname: TxhoundStalled}

  - name: a chain falls behind while its processes are gone, and not by waiting for confirmations
    interval: 1m
    input_series:
      - series: txhound_examined_timestamp_seconds{chain="bsc"}
        values: 0+60x5 stale _x13 1200+60x9
      - {series: 'txhound_confirmation_seconds{chain="bsc"}', values: 0x5 stale _x13 0x9}
      - {series: 'txhound_examined_timestamp_seconds{chain="ethereum"}', values: -900+60x29}
      - {series: 'txhound_confirmation_seconds{chain="ethereum"}', values: 888x29}
    alert_rule_test:
      - {eval_time: 9m, alertname: TxhoundBehind}
      - eval_time: 18m
        alertname: TxhoundBehind
        exp_alerts:
          - exp_labels: {chain: bsc, severity: critical}
            exp_annotations:
              summary: Detection on bsc is 13m 0s behind
              runbook: docs/runbook.md#txhoundbehind
      - {eval_time: 21m, alertname: TxhoundBehind}

  - name: follow runs before the other services ever have
    interval: 1m
    input_series:
      - {series: 'txhound_head_block{chain="bsc"}', values: 1+80x19}
      - {series: 'txhound_confirmation_seconds{chain="bsc"}', values: 0x19}
      - {series: 'txhound_examined_timestamp_seconds{chain="bsc"}', values: _x15 900+60x4}
    alert_rule_test:
      - eval_time: 11m
        alertname: TxhoundNothingExamined
        exp_alerts:
          - exp_labels: {chain: bsc, severity: critical}
            exp_annotations:
              summary: bsc is followed, and no block of it has been examined
              runbook: docs/runbook.md#txhoundnothingexamined
      - {eval_time: 16m, alertname: TxhoundNothingExamined}

  - name: lag counts over all partitions, and only if it lasts
    interval: 1m
    input_series:
      - series: txhound_lag_messages{service="scorer", topic="features", partition="0"}
        values: 60x19 0x4
      - series: txhound_lag_messages{service="scorer", topic="features", partition="1"}
        values: 60x24
      - series: txhound_lag_messages{service="graph", topic="raw", partition="0"}
        values: 0x9 5000x9 0x4
    alert_rule_test:
      - eval_time: 16m
        alertname: TxhoundConsumerLag
        exp_alerts:
          - exp_labels: {service: scorer, topic: features, severity: warning}
            exp_annotations:
              summary: 120 messages of features wait for scorer
              runbook: docs/runbook.md#txhoundconsumerlag
      - {eval_time: 21m, alertname: TxhoundConsumerLag}

  - name: one dead letter is enough, even before the first scrape
    interval: 1m
    input_series:
      - series: txhound_dead_letters_total{service="features", topic="raw", instance="a"}
        values: 0x19 1x29
      - series: txhound_dead_letters_total{service="alerter", topic="scores", instance="b"}
        values: _x20 1x29
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x49}
      - {series: 'process_start_time_seconds{instance="b"}', values: _x20 1190x29}
    alert_rule_test:
      - {eval_time: 10m, alertname: TxhoundDeadLetters}
      - eval_time: 21m
        alertname: TxhoundDeadLetters
        exp_alerts:
          - exp_labels: {service: features, topic: raw, severity: warning}
            exp_annotations:
              summary: features could not use a message of raw
              runbook: docs/runbook.md#txhounddeadletters
          - exp_labels: {service: alerter, topic: scores, severity: warning}
            exp_annotations:
              summary: alerter could not use a message of scores
              runbook: docs/runbook.md#txhounddeadletters
      - {eval_time: 36m, alertname: TxhoundDeadLetters}

  - name: a database nears its limit before it holds 90 days, and the limit is raised
    interval: 1m
    input_series:
      - {series: 'txhound_state_disk_bytes{chain="bsc", stage="features"}', values: 70x4 90x29}
      - {series: 'txhound_state_disk_limit_bytes{chain="bsc", stage="features"}', values: 100x24 400x9}
      - {series: 'txhound_state_reach_seconds{chain="bsc", part="features"}', values: 864000x34}
      - {series: 'txhound_state_disk_bytes{chain="polygon", stage="alerter"}', values: 70x4 85x29}
      - {series: 'txhound_state_disk_limit_bytes{chain="polygon", stage="alerter"}', values: 100x24 400x9}
      - {series: 'txhound_state_reach_seconds{chain="polygon", part="alerter.incidents"}', values: 864000x34}
      # This one holds 100 days, although one of its stores keeps only a day.
      - {series: 'txhound_state_disk_bytes{chain="ethereum", stage="features"}', values: 95x34}
      - {series: 'txhound_state_disk_limit_bytes{chain="ethereum", stage="features"}', values: 100x34}
      - {series: 'txhound_state_reach_seconds{chain="ethereum", part="features"}', values: 8640000x34}
      - {series: 'txhound_state_reach_seconds{chain="ethereum", part="rules.exposure.quota"}', values: 86400x34}
    alert_rule_test:
      - {eval_time: 18m, alertname: TxhoundDiskNearLimit}
      - eval_time: 21m
        alertname: TxhoundDiskNearLimit
        exp_alerts:
          - exp_labels: {chain: bsc, stage: features, severity: warning}
            exp_annotations:
              summary: features on bsc uses 90% of its disk limit
              runbook: docs/runbook.md#txhounddisknearlimit
          - exp_labels: {chain: polygon, stage: alerter, severity: warning}
            exp_annotations:
              summary: alerter on polygon uses 85% of its disk limit
              runbook: docs/runbook.md#txhounddisknearlimit
      - {eval_time: 26m, alertname: TxhoundDiskNearLimit}

  - name: stores that are cut short make one alert for their chain, and evictions make none
    interval: 1m
    input_series:
      - {series: 'txhound_state_cut_short{chain="bsc", part="features"}', values: 0x4 1x9 0x4}
      - {series: 'txhound_state_cut_short{chain="bsc", part="rules.origins"}', values: 0x4 1x9 0x4}
      - {series: 'txhound_state_cut_short{chain="bsc", part="rules.exposure.quota"}', values: 0x19}
      - {series: 'txhound_state_cut_short{chain="ethereum", part="features"}', values: 0x19}
      - {series: 'txhound_state_evictions_total{chain="ethereum", part="features"}', values: 0+9000x19}
    alert_rule_test:
      - {eval_time: 4m, alertname: TxhoundMemoryCutShort}
      - eval_time: 6m
        alertname: TxhoundMemoryCutShort
        exp_alerts:
          - exp_labels: {chain: bsc, severity: warning}
            exp_annotations:
              summary: The disk limit has dropped history of bsc that detectors need
              runbook: docs/runbook.md#txhoundmemorycutshort
      - {eval_time: 16m, alertname: TxhoundMemoryCutShort}

  - name: a flood is of live alerts that are at least medium
    interval: 1m
    input_series:
      - series: txhound_graded_alerts_total{chain="bsc", detector="rug-pull", severity="high", source="live"}
        values: 0x9 0+30x9 270x19
      - series: txhound_graded_alerts_total{chain="bsc", detector="exposure", severity="high", source="replay"}
        values: 0+900x39
      - series: txhound_graded_alerts_total{chain="bsc", detector="wallet-model", severity="low", source="live"}
        values: 0+900x39
    alert_rule_test:
      - {eval_time: 12m, alertname: TxhoundAlertFlood}
      - eval_time: 16m
        alertname: TxhoundAlertFlood
        exp_alerts:
          - exp_labels: {chain: bsc, detector: rug-pull, severity: warning}
            exp_annotations:
              summary: rug-pull floods bsc with alerts
              runbook: docs/runbook.md#txhoundalertflood
      - {eval_time: 30m, alertname: TxhoundAlertFlood}

  - name: silence is of a chain that has been followed for 12 hours
    interval: 1m
    input_series:
      - {series: 'txhound_graded_alerts_total{chain="bsc", source="live"}', values: 0x779 1x20}
      - {series: 'txhound_graded_alerts_total{chain="polygon", source="live"}', values: 0x800}
      - {series: 'txhound_head_block{chain="bsc"}', values: 1+80x800}
    alert_rule_test:
      - {eval_time: 11h, alertname: TxhoundSilence}
      - eval_time: 12h30m
        alertname: TxhoundSilence
        exp_alerts:
          - exp_labels: {chain: bsc, severity: warning}
            exp_annotations:
              summary: No alert on bsc for 12 hours
              runbook: docs/runbook.md#txhoundsilence
      - {eval_time: 13h5m, alertname: TxhoundSilence}

  - name: a scorer falls back to the CPU, and is restarted on its GPU
    interval: 1m
    input_series:
      - {series: 'txhound_cpu_fallback{service="scorer", instance="a", asked="auto"}', values: 1x4 0x4}
    alert_rule_test:
      - eval_time: 2m
        alertname: TxhoundCpuFallback
        exp_alerts:
          - exp_labels: {service: scorer, instance: a, asked: auto, severity: warning}
            exp_annotations:
              summary: scorer at a expected a GPU, and is on the CPU
              runbook: docs/runbook.md#txhoundcpufallback
      - {eval_time: 6m, alertname: TxhoundCpuFallback}

  - name: a destination is stuck if it fails or its alerts stand still, and not if it is busy
    interval: 1m
    input_series:
      - {series: 'txhound_forward_paused{destination="chat"}', values: 1x9 0x9}
      - {series: 'txhound_forward_lag_alerts{destination="pager"}', values: 3x9 0x9}
      - {series: 'txhound_forwarded_total{destination="pager"}', values: 7x9 10x9}
      - {series: 'txhound_forward_lag_alerts{destination="index"}', values: 50x19}
      - {series: 'txhound_forwarded_total{destination="index"}', values: 0+100x19}
    alert_rule_test:
      - eval_time: 8m
        alertname: TxhoundForwarderStuck
        exp_alerts:
          - exp_labels: {destination: chat, severity: critical}
            exp_annotations:
              summary: Alerts do not reach chat
              runbook: docs/runbook.md#txhoundforwarderstuck
          - exp_labels: {destination: pager, severity: critical}
            exp_annotations:
              summary: Alerts do not reach pager
              runbook: docs/runbook.md#txhoundforwarderstuck
      - {eval_time: 11m, alertname: TxhoundForwarderStuck}
