# For `promtool test rules`.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: unhealthy, but not a launch or a short failure
    interval: 1m
    input_series:
      - {series: 'nodeagent_state{instance="down",state="unhealthy"}', values: 0 1x10}
      - {series: 'nodeagent_state{instance="blip",state="unhealthy"}', values: 0 0 0 0 1 0x5}
      - {series: 'nodeagent_state{instance="new",state="starting"}', values: 1x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: NodeagentUnhealthy
        exp_alerts:
          - exp_labels: {instance: down, state: unhealthy, severity: critical}
            exp_annotations: {summary: "down is unhealthy. Run `nodeagent status` there."}

  - name: a volume that is nearly full, and one that is filling fast
    interval: 1m
    input_series:
      - {series: 'nodeagent_volume_size_bytes{instance="a",volume="full"}', values: 1000x60}
      - {series: 'nodeagent_volume_available_bytes{instance="a",volume="full"}', values: 90x60}
      - {series: 'nodeagent_volume_size_bytes{instance="a",volume="fast"}', values: 1000x60}
      - {series: 'nodeagent_volume_available_bytes{instance="a",volume="fast"}', values: 900-5x60}
      - {series: 'nodeagent_volume_size_bytes{instance="a",volume="slow"}', values: 1000x60}
      - {series: 'nodeagent_volume_available_bytes{instance="a",volume="slow"}', values: 900-1x60}
    alert_rule_test:
      - eval_time: 60m
        alertname: NodeagentVolumeFilling
        exp_alerts:
          - exp_labels: {instance: a, volume: full, severity: warning}
            exp_annotations: {summary: "Volume full on a is over 90% full, or will be full in 4 hours."}
          - exp_labels: {instance: a, volume: fast, severity: warning}
            exp_annotations: {summary: "Volume fast on a is over 90% full, or will be full in 4 hours."}

  - name: a watch that was stopped, and one that was killed
    interval: 1m
    input_series:
      - {series: 'nodeagent_watch_running{instance="stopped"}', values: 1 0x10}
      - {series: 'nodeagent_watch_running{instance="killed"}', values: 1x10}
      - {series: 'nodeagent_report_timestamp_seconds{instance="killed"}', values: 0 60x10}
      - {series: 'nodeagent_watch_running{instance="well"}', values: 1x10}
      - {series: 'nodeagent_report_timestamp_seconds{instance="well"}', values: 0+60x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: NodeagentWatchGone
        exp_alerts:
          - exp_labels: {instance: stopped, severity: critical}
            exp_annotations: {summary: "nodeagent watch has stopped on stopped, so nothing checks, backs up or drains that node."}
          - exp_labels: {instance: killed, severity: critical}
            exp_annotations: {summary: "nodeagent watch has stopped on killed, so nothing checks, backs up or drains that node."}

  - name: backups that have stopped, and that never began
    interval: 1m
    input_series:
      - {series: 'nodeagent_backup_interval_seconds{instance="late"}', values: 600x120}
      - {series: 'nodeagent_backup_last_success_timestamp_seconds{instance="late"}', values: 0x120}
      - {series: 'nodeagent_backup_interval_seconds{instance="never"}', values: 600x120}
      - {series: 'nodeagent_backup_interval_seconds{instance="well"}', values: 600x120}
      - {series: 'nodeagent_backup_last_success_timestamp_seconds{instance="well"}', values: 0+60x120}
    alert_rule_test:
      - eval_time: 120m
        alertname: NodeagentBackupOverdue
        exp_alerts:
          - exp_labels: {instance: late, severity: warning}
            exp_annotations: {summary: "late has missed two backups. Run `nodeagent status` there."}
          - exp_labels: {instance: never, severity: warning}
            exp_annotations: {summary: "never has missed two backups. Run `nodeagent status` there."}

  - name: copies that have stopped, and that never began
    interval: 1m
    input_series:
      - {series: 'nodeagent_backup_interval_seconds{instance="late"}', values: 600x240}
      - {series: 'nodeagent_backup_copy_failed{instance="late"}', values: 0x240}
      - {series: 'nodeagent_backup_copy_last_success_timestamp_seconds{instance="late"}', values: 0x240}
      - {series: 'nodeagent_backup_interval_seconds{instance="never"}', values: 600x240}
      - {series: 'nodeagent_backup_copy_failed{instance="never"}', values: 0x240}
      - {series: 'nodeagent_backup_interval_seconds{instance="well"}', values: 600x240}
      - {series: 'nodeagent_backup_copy_failed{instance="well"}', values: 0x240}
      - {series: 'nodeagent_backup_copy_last_success_timestamp_seconds{instance="well"}', values: 0+60x240}
      - {series: 'nodeagent_backup_interval_seconds{instance="no-copy"}', values: 600x240}
    alert_rule_test:
      - eval_time: 240m
        alertname: NodeagentBackupCopyOverdue
        exp_alerts:
          - exp_labels: {instance: late, severity: warning}
            exp_annotations: {summary: "The other region lacks the last two backups of late. Run `nodeagent status` there."}
          - exp_labels: {instance: never, severity: warning}
            exp_annotations: {summary: "The other region lacks the last two backups of never. Run `nodeagent status` there."}

  - name: failures that last, but not one that a retry mends
    interval: 1m
    input_series:
      - {series: 'nodeagent_backup_failed{instance="prune"}', values: 0x70}
      - {series: 'nodeagent_backup_prune_failed{instance="prune"}', values: 1x70}
      - {series: 'nodeagent_backup_copy_failed{instance="copy"}', values: 1x70}
      - {series: 'nodeagent_backup_failed{instance="blip"}', values: 0x60 1x10}
      - {series: 'nodeagent_backup_prune_failed{instance="blip"}', values: 0x70}
      - {series: 'nodeagent_files_stale{instance="stale"}', values: 2x70}
      - {series: 'nodeagent_files_stale{instance="blip"}', values: 0x60 1x10}
      - {series: 'nodeagent_files_on_change_owed{instance="owed"}', values: 1x70}
      - {series: 'nodeagent_files_on_change_owed{instance="blip"}', values: 0x65 1x5}
    alert_rule_test:
      - eval_time: 70m
        alertname: NodeagentBackupFailing
        exp_alerts:
          - exp_labels: {instance: prune, severity: warning}
            exp_annotations: {summary: "prune cannot make, copy or delete a backup. Run `nodeagent status` there."}
          - exp_labels: {instance: copy, severity: warning}
            exp_annotations: {summary: "copy cannot make, copy or delete a backup. Run `nodeagent status` there."}
      - eval_time: 70m
        alertname: NodeagentFileStale
        exp_alerts:
          - exp_labels: {instance: stale, severity: warning}
            exp_annotations: {summary: "A file on stale could not be brought up to date with its source. Run `nodeagent status` there."}
      - eval_time: 70m
        alertname: NodeagentOnChangeFailing
        exp_alerts:
          - exp_labels: {instance: owed, severity: warning}
            exp_annotations: {summary: "on_change has not succeeded on owed, so the service may still use a file's old value."}
