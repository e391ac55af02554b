# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: CabooseRunDied
    interval: 1m
    input_series:
      - series: 'caboose_rank_state{run="a", rank="0", state="running"}'
        values: 1 1 stale
      - series: 'caboose_rank_state{run="a", rank="0", state="failed"}'
        values: _ _ 1 1
      - series: 'caboose_rank_state{run="a", rank="1", state="killed"}'
        values: _ _ 1 1
      - series: 'caboose_rank_state{run="b", rank="0", state="finished"}'
        values: 1x3
      - series: 'caboose_rank_state{run="c", rank="0", state="interrupted"}'
        values: 1x3
    alert_rule_test:
      - {alertname: CabooseRunDied, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseRunDied
        eval_time: 2m
        exp_alerts:
          - exp_labels: {run: a, severity: critical}
            exp_annotations:
              summary: "2 of the ranks of a failed or were killed. /status has the cause."

  - name: CabooseRunRestarted
    interval: 1m
    input_series:
      - series: 'caboose_rank_earlier_death_timestamp_seconds{run="a", rank="0"}'
        values: _ _ 100+0x20
    alert_rule_test:
      - {alertname: CabooseRunRestarted, eval_time: 1m, exp_alerts: []}
      - {alertname: CabooseRunRestarted, eval_time: 17m, exp_alerts: []}
      - alertname: CabooseRunRestarted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: "a died and was started again."

  - name: CabooseRunLost
    interval: 1m
    input_series:
      - series: 'caboose_rank_state{run="a", rank="0", state="lost"}'
        values: 1x5
      - series: 'caboose_rank_state{run="back", rank="0", state="lost"}'
        values: 1 1 stale
    alert_rule_test:
      - {alertname: CabooseRunLost, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseRunLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {run: a, severity: critical}
            exp_annotations:
              summary: "1 of the ranks of a show no sign of life."

  - name: CabooseRunStalled
    interval: 1m
    input_series:
      - series: 'caboose_rank_state{run="a", rank="0", state="running"}'
        values: 1 stale _ 1
      - series: 'caboose_rank_state{run="a", rank="0", state="stalled"}'
        values: _ 1 1 stale
    alert_rule_test:
      - {alertname: CabooseRunStalled, eval_time: 0m, exp_alerts: []}
      - {alertname: CabooseRunStalled, eval_time: 3m, exp_alerts: []}
      - alertname: CabooseRunStalled
        eval_time: 1m
        exp_alerts:
          - exp_labels: {run: a, severity: critical}
            exp_annotations:
              summary: "a lives but makes no progress. /status has its stacks."

  - name: CabooseRunNonFinite
    interval: 1m
    input_series:
      - series: 'caboose_rank_open_alerts{run="a", rank="0", kind="non_finite"}'
        values: _ 1 stale
      - series: 'caboose_rank_open_alerts{run="b", rank="0", kind="dropped"}'
        values: 1x3
    alert_rule_test:
      - {alertname: CabooseRunNonFinite, eval_time: 0m, exp_alerts: []}
      - {alertname: CabooseRunNonFinite, eval_time: 2m, exp_alerts: []}
      - alertname: CabooseRunNonFinite
        eval_time: 1m
        exp_alerts:
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: "a has logged a NaN or an infinity. /status names the tag."

  - name: CabooseRunDropsData
    interval: 1m
    input_series:
      - series: 'caboose_rank_dropped_total{run="again", rank="0", reason="spool_full"}'
        values: 5x14 9x20
      - series: 'caboose_rank_dropped_total{run="first", rank="0", reason="text_cut"}'
        values: _x15 1x20
      - series: 'caboose_rank_dropped_total{run="long ago", rank="0", reason="text_cut"}'
        values: 1x35
    alert_rule_test:
      - {alertname: CabooseRunDropsData, eval_time: 14m, exp_alerts: []}
      - {alertname: CabooseRunDropsData, eval_time: 30m, exp_alerts: []}
      - alertname: CabooseRunDropsData
        eval_time: 16m
        exp_alerts:
          - exp_labels: {run: again, reason: spool_full, severity: warning}
            exp_annotations:
              summary: "again has dropped data, counted as spool_full."
          - exp_labels: {run: first, reason: text_cut, severity: warning}
            exp_annotations:
              summary: "first has dropped data, counted as text_cut."

  - name: CabooseRunNearMemoryLimit
    interval: 1m
    input_series:
      - series: 'caboose_rank_cgroup_memory_ratio{run="a", rank="0"}'
        values: 0.5 0.95x3
      - series: 'caboose_rank_cgroup_memory_ratio{run="b", rank="0"}'
        values: 0.89x4
    alert_rule_test:
      - {alertname: CabooseRunNearMemoryLimit, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseRunNearMemoryLimit
        eval_time: 3m
        exp_alerts:
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: "a uses 95% of its memory limit."

  - name: CabooseRunGpusIdle
    interval: 1m
    input_series:
      - series: 'caboose_rank_gpu_utilization_ratio{run="a", rank="0"}'
        values: 0x35
      - series: 'caboose_rank_gpu_utilization_ratio{run="b", rank="0"}'
        values: 0x35
      - series: 'caboose_rank_gpu_utilization_ratio{run="b", rank="1"}'
        values: 0.9x35
    alert_rule_test:
      - {alertname: CabooseRunGpusIdle, eval_time: 29m, exp_alerts: []}
      - alertname: CabooseRunGpusIdle
        eval_time: 31m
        exp_alerts:
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: "a has left its GPUs idle for 30 minutes."

  - name: CabooseGpuErrors
    interval: 1m
    input_series:
      - series: 'caboose_gpu_xid_total{instance="n1", gpu="0", uuid="GPU-0"}'
        values: 0 0 1 1
      - series: 'caboose_gpu_ecc_uncorrected_total{instance="n1", gpu="1", uuid="GPU-1"}'
        values: 0 0 2 2
      - series: 'caboose_gpu_remap_failed{instance="n1", gpu="2", uuid="GPU-2"}'
        values: 0 0 1 1
      - series: 'caboose_gpu_xid_total{instance="n1", gpu="3", uuid="GPU-3"}'
        values: 4x3
      - series: 'caboose_gpu_application_xid_total{instance="n1", gpu="0", uuid="GPU-0"}'
        values: 0x3
      - series: 'caboose_gpu_xid_total{instance="n1", gpu="4", uuid="GPU-4"}'
        values: 1 1 3 3
      - series: 'caboose_gpu_application_xid_total{instance="n1", gpu="4", uuid="GPU-4"}'
        values: 0 0 2 2
    alert_rule_test:
      - {alertname: CabooseGpuErrors, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseGpuErrors
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: n1, gpu: "0", uuid: GPU-0, severity: critical}
            exp_annotations:
              summary: "GPU 0 of n1 has an Xid, ECC or remapping error."
          - exp_labels: {instance: n1, gpu: "1", uuid: GPU-1, severity: critical}
            exp_annotations:
              summary: "GPU 1 of n1 has an Xid, ECC or remapping error."
          - exp_labels: {instance: n1, gpu: "2", uuid: GPU-2, severity: critical}
            exp_annotations:
              summary: "GPU 2 of n1 has an Xid, ECC or remapping error."

  - name: CabooseGpuThrottled
    interval: 1m
    input_series:
      - series: 'caboose_gpu_throttled_thermal_ratio{instance="n1", gpu="0", uuid="GPU-0"}'
        values: 1x6
      - series: 'caboose_gpu_throttled_hardware_ratio{instance="n1", gpu="0", uuid="GPU-0"}'
        values: 0x6
      - series: 'caboose_gpu_throttled_thermal_ratio{instance="n1", gpu="1", uuid="GPU-1"}'
        values: 0x6
      - series: 'caboose_gpu_throttled_hardware_ratio{instance="n1", gpu="1", uuid="GPU-1"}'
        values: 1 1 0 1 1 1 1
    alert_rule_test:
      - {alertname: CabooseGpuThrottled, eval_time: 4m, exp_alerts: []}
      - alertname: CabooseGpuThrottled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: n1, gpu: "0", uuid: GPU-0, severity: warning}
            exp_annotations:
              summary: "GPU 0 of n1 is slowed by heat or by its hardware."

  - name: CabooseLinkDown
    interval: 1m
    input_series:
      - series: 'caboose_rdma_link_up{instance="n1", link="mlx5_0:1"}'
        values: 1 1 0 0
      - series: 'caboose_rdma_link_up{instance="n1", link="mlx5_1:1"}'
        values: 0x3
    alert_rule_test:
      - {alertname: CabooseLinkDown, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseLinkDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: n1, link: "mlx5_0:1", severity: critical}
            exp_annotations:
              summary: "The RDMA link mlx5_0:1 of n1 is down."

  - name: CabooseSourceUnhealthy
    interval: 1m
    input_series:
      - series: 'caboose_source_state{instance="n1", source="nvml", state="hung"}'
        values: 1 1 stale
      - series: 'caboose_source_state{instance="n1", source="nvml", state="failed"}'
        values: _ _ 1 1
      - series: 'caboose_source_state{instance="n2", source="nvml", state="absent"}'
        values: 1x3
    alert_rule_test:
      - {alertname: CabooseSourceUnhealthy, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseSourceUnhealthy
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: n1, source: nvml, severity: warning}
            exp_annotations:
              summary: "The source nvml of n1 fails. /api/v1/hardware says why."

  - name: CabooseDiskAlmostFull
    interval: 1m
    input_series:
      - series: 'caboose_host_disk_used_ratio{instance="n1"}'
        values: 0.97x3
      - series: 'caboose_host_disk_available_bytes{instance="n1"}'
        values: 1e9x3
      - series: 'caboose_host_spool_used_ratio{instance="n2"}'
        values: 0.97x3
      - series: 'caboose_host_spool_available_bytes{instance="n2"}'
        values: 1e9x3
      - series: 'caboose_host_disk_used_ratio{instance="large"}'
        values: 0.97x3
      - series: 'caboose_host_disk_available_bytes{instance="large"}'
        values: 1e12x3
    alert_rule_test:
      - {alertname: CabooseDiskAlmostFull, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseDiskAlmostFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: "The disk of the log directory or the spool of n1 is almost full."
          - exp_labels: {instance: n2, severity: warning}
            exp_annotations:
              summary: "The disk of the log directory or the spool of n2 is almost full."

  - name: CabooseDaemonDown
    interval: 1m
    input_series:
      - series: 'up{instance="n1"}'
        values: 1 1 0x5
      - series: 'caboose_daemon_streams{instance="n1"}'
        values: 1 1 stale
      - series: 'up{instance="done"}'
        values: 1 1 0x5
      - series: 'caboose_daemon_streams{instance="done"}'
        values: 1 0 stale
      - series: 'up{instance="no-caboose"}'
        values: 0x7
    alert_rule_test:
      - {alertname: CabooseDaemonDown, eval_time: 3m, exp_alerts: []}
      - alertname: CabooseDaemonDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: "n1 had trainers, and does not answer."

  - name: CabooseCannotWrite
    interval: 1m
    input_series:
      - series: 'caboose_daemon_problems{instance="n1", kind="writing"}'
        values: 1x3
      - series: 'caboose_daemon_ingest_lag_seconds{instance="n2"}'
        values: 40+60x3
      - series: 'caboose_daemon_problems{instance="n3", kind="refusal"}'
        values: 1x3
      - series: 'caboose_daemon_ingest_lag_seconds{instance="n3"}'
        values: 0.1x3
    alert_rule_test:
      - {alertname: CabooseCannotWrite, eval_time: 1m, exp_alerts: []}
      - alertname: CabooseCannotWrite
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: "n1 cannot write, so records wait in the spool."
          - exp_labels: {instance: n2, severity: critical}
            exp_annotations:
              summary: "n2 cannot write, so records wait in the spool."

  - name: CabooseMetricsIncomplete
    interval: 1m
    input_series:
      - series: 'caboose_metrics_complete{instance="n1"}'
        values: 0x6
      - series: 'caboose_metrics_left_out{instance="n2", what="ranks"}'
        values: 3x6
      - series: 'caboose_metrics_complete{instance="n3"}'
        values: 1x6
      - series: 'caboose_metrics_left_out{instance="n3", what="scalars"}'
        values: 500x6
    alert_rule_test:
      - {alertname: CabooseMetricsIncomplete, eval_time: 4m, exp_alerts: []}
      - alertname: CabooseMetricsIncomplete
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: "n1 does not report all its ranks, so their alerts cannot fire."
          - exp_labels: {instance: n2, severity: warning}
            exp_annotations:
              summary: "n2 does not report all its ranks, so their alerts cannot fire."

  - name: CabooseDestinationFails
    interval: 1m
    input_series:
      - series: 'caboose_destination_state{instance="n1", destination="wandb", state="retrying"}'
        values: 1x11
      - series: 'caboose_destination_state{instance="n1", destination="console", state="ok"}'
        values: 1x11
    alert_rule_test:
      - {alertname: CabooseDestinationFails, eval_time: 9m, exp_alerts: []}
      - alertname: CabooseDestinationFails
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: n1, destination: wandb, severity: warning}
            exp_annotations:
              summary: "The destination wandb of n1 fails. /status says why."
