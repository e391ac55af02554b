# Alert rules for Caboose's /metrics, whatever the scrape job is called. See docs/prometheus.md.
groups:
  - name: caboose-runs
    rules:
      - alert: CabooseRunDied
        expr: count by (job, run) (caboose_rank_state{state=~"failed|killed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the ranks of {{ $labels.run }} failed or were killed. /status has the cause."

      - alert: CabooseRunRestarted
        expr: time() - max by (job, run) (caboose_rank_earlier_death_timestamp_seconds) < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} died and was started again."

      - alert: CabooseRunLost
        expr: count by (job, run) (caboose_rank_state{state="lost"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the ranks of {{ $labels.run }} show no sign of life."

      # The daemon has already waited, for as long as this run's own pauses call for.
      - alert: CabooseRunStalled
        expr: count by (job, run) (caboose_rank_state{state="stalled"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} lives but makes no progress. /status has its stacks."

      - alert: CabooseRunNonFinite
        expr: sum by (job, run) (caboose_rank_open_alerts{kind="non_finite"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has logged a NaN or an infinity. /status names the tag."

      # The series is absent until the first drop, which `increase` alone would miss.
      - alert: CabooseRunDropsData
        expr: |
          count by (job, run, reason) (
            increase(caboose_rank_dropped_total[10m]) > 0
            or (caboose_rank_dropped_total unless caboose_rank_dropped_total offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has dropped data, counted as {{ $labels.reason }}."

      - alert: CabooseRunNearMemoryLimit
        expr: max by (job, run) (caboose_rank_cgroup_memory_ratio) >= 0.9
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} uses {{ $value | humanizePercentage }} of its memory limit."

      - alert: CabooseRunGpusIdle
        expr: max by (job, run) (caboose_rank_gpu_utilization_ratio) < 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has left its GPUs idle for 30 minutes."

  - name: caboose-hardware
    rules:
      # An Xid that a program caused, as with an illegal memory access, is no reason to drain the node.
      - alert: CabooseGpuErrors
        expr: |
          count by (job, instance, gpu, uuid) (
            increase(
              (caboose_gpu_xid_total - (caboose_gpu_application_xid_total or caboose_gpu_xid_total * 0))[15m:1m]
            ) > 0
            or caboose_gpu_ecc_uncorrected_total > 0
            or caboose_gpu_remap_failed > 0
          )
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} has an Xid, ECC or remapping error."

      - alert: CabooseGpuThrottled
        expr: caboose_gpu_throttled_thermal_ratio + caboose_gpu_throttled_hardware_ratio > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is slowed by heat or by its hardware."

      # A port that has not been up may have no cable.
      - alert: CabooseLinkDown
        expr: caboose_rdma_link_up < max_over_time(caboose_rdma_link_up[1h])
        labels: {severity: critical}
        annotations:
          summary: "The RDMA link {{ $labels.link }} of {{ $labels.instance }} is down."

      - alert: CabooseSourceUnhealthy
        expr: max without (state) (caboose_source_state{state=~"degraded|hung|failed"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.instance }} fails. /api/v1/hardware says why."

      # A large shared disk can be 95% full, with terabytes to spare, all year.
      - alert: CabooseDiskAlmostFull
        expr: |
          (caboose_host_disk_used_ratio >= 0.95 and caboose_host_disk_available_bytes < 10 * 2^30)
          or (caboose_host_spool_used_ratio >= 0.95 and caboose_host_spool_available_bytes < 10 * 2^30)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The disk of the log directory or the spool of {{ $labels.instance }} is almost full."

  - name: caboose-daemon
    rules:
      # A sidecar leaves with its job, so only one that still had trainers counts.
      - alert: CabooseDaemonDown
        expr: up == 0 and on (job, instance) last_over_time(caboose_daemon_streams[15m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} had trainers, and does not answer."

      - alert: CabooseCannotWrite
        expr: |
          count by (job, instance) (
            caboose_daemon_problems{kind="writing"} > 0 or caboose_daemon_ingest_lag_seconds > 30
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write, so records wait in the spool."

      - alert: CabooseMetricsIncomplete
        expr: |
          count by (job, instance) (caboose_metrics_complete == 0 or caboose_metrics_left_out{what="ranks"} > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not report all its ranks, so their alerts cannot fire."

      - alert: CabooseDestinationFails
        expr: max without (state) (caboose_destination_state{state=~"wrong|stuck|retrying"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The destination {{ $labels.destination }} of {{ $labels.instance }} fails. /status says why."
