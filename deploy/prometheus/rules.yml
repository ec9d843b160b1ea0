# They expect one stream's processes under the job `txhound`, each with a `service` label.
# rules.test.yml shows each alert firing and clearing.

groups:
  - name: txhound
    rules:
      # A stopped container leaves DNS, and an unused port was never up, so `up == 0` would not do.
      - record: service:txhound_processes:count
        expr: |
          count by (service) (up{job="txhound"} == 1)
          or 0 * max by (service) (max_over_time(up{job="txhound"}[1d]) == 1)

      # From last values, so that it goes on growing while the alerter or `follow` is down.
      - record: chain:txhound_behind:seconds
        expr: |
          clamp_min(
            time() - max by (chain) (last_over_time(txhound_examined_timestamp_seconds[1d]))
            - (
              max by (chain) (txhound_confirmation_seconds)
              or max by (chain) (last_over_time(txhound_confirmation_seconds[1d]))
            ),
            0
          )

      - alert: TxhoundNotRunning
        expr: absent(up{job="txhound"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No txhound process answers
          runbook: docs/runbook.md#txhoundnotrunning

      - alert: TxhoundServiceDown
        expr: service:txhound_processes:count == 0
        for: 2m
        labels:
          severity: &by-service '{{ if match "graph|trainer" $labels.service }}warning{{ else }}critical{{ end }}'
        annotations:
          summary: No {{ $labels.service }} process answers
          runbook: docs/runbook.md#txhoundservicedown

      - alert: TxhoundStalled
        expr: txhound_healthy == 0 unless on (instance) txhound_forward_paused == 1
        for: 3m
        labels:
          severity: *by-service
        annotations:
          summary: "{{ $labels.service }} at {{ $labels.instance }} gets no work done"
          runbook: docs/runbook.md#txhoundstalled

      - alert: TxhoundBehind
        expr: chain:txhound_behind:seconds > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Detection on {{ $labels.chain }} is {{ $value | humanizeDuration }} behind
          runbook: docs/runbook.md#txhoundbehind

      - alert: TxhoundNothingExamined
        expr: max by (chain) (txhound_head_block) unless chain:txhound_behind:seconds
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.chain }} is followed, and no block of it has been examined"
          runbook: docs/runbook.md#txhoundnothingexamined

      - alert: TxhoundConsumerLag
        expr: sum by (service, topic) (txhound_lag_messages) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages of {{ $labels.topic }} wait for {{ $labels.service }}"
          runbook: docs/runbook.md#txhoundconsumerlag

      # A new process may reject a message before its first scrape, which shows as no increase.
      - alert: TxhoundDeadLetters
        expr: |
          group by (service, topic) (
            increase(txhound_dead_letters_total[15m]) > 0
            or txhound_dead_letters_total > 0
            and on (instance) time() - process_start_time_seconds < 900
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} could not use a message of {{ $labels.topic }}"
          runbook: docs/runbook.md#txhounddeadletters

      # Every stream fills its database in the end, which is harmless once that holds 90 days.
      - alert: TxhoundDiskNearLimit
        expr: |
          max by (chain, stage) (txhound_state_disk_bytes / txhound_state_disk_limit_bytes) > 0.8
          and on (chain, stage) label_replace(
            txhound_state_reach_seconds{part=~"features|alerter.incidents"} < 90 * 86400,
            "stage", "$1", "part", "([a-z]+).*"
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} on {{ $labels.chain }} uses {{ $value | humanizePercentage }} of its disk limit"
          runbook: docs/runbook.md#txhounddisknearlimit

      - alert: TxhoundMemoryCutShort
        expr: max by (chain) (txhound_state_cut_short) == 1
        labels: {severity: warning}
        annotations:
          summary: The disk limit has dropped history of {{ $labels.chain }} that detectors need
          runbook: docs/runbook.md#txhoundmemorycutshort

      - alert: TxhoundAlertFlood
        expr: |
          sum by (chain, detector) (
            increase(txhound_graded_alerts_total{source="live", severity=~"medium|high|critical"}[10m])
          ) > 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.detector }} floods {{ $labels.chain }} with alerts"
          runbook: docs/runbook.md#txhoundalertflood

      - alert: TxhoundSilence
        expr: |
          sum by (chain) (increase(txhound_graded_alerts_total{source="live"}[12h])) == 0
          and on (chain) txhound_head_block
          and on (chain) max_over_time(txhound_head_block[12h] offset 12h)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No alert on {{ $labels.chain }} for 12 hours
          runbook: docs/runbook.md#txhoundsilence

      - alert: TxhoundCpuFallback
        expr: txhound_cpu_fallback == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} at {{ $labels.instance }} expected a GPU, and is on the CPU"
          runbook: docs/runbook.md#txhoundcpufallback

      - alert: TxhoundForwarderStuck
        expr: |
          max by (destination) (txhound_forward_paused) == 1
          or sum by (destination) (txhound_forward_lag_alerts) > 0
          and sum by (destination) (increase(txhound_forwarded_total[2m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Alerts do not reach {{ $labels.destination }}
          runbook: docs/runbook.md#txhoundforwarderstuck
