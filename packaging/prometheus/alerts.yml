# Alert rules for the metrics of health.metrics_file. Add this file to rule_files in prometheus.yml.
groups:
  - name: nodeagent
    rules:
      # A launch or a drain is not healthy either, but is expected.
      - alert: NodeagentUnhealthy
        expr: nodeagent_state{state=~"unhealthy|failed|unknown"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is {{ $labels.state }}. Run `nodeagent status` there."

      - alert: NodeagentVolumeFilling
        expr: >-
          nodeagent_volume_available_bytes / nodeagent_volume_size_bytes < 0.1
          or predict_linear(nodeagent_volume_available_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Volume {{ $labels.volume }} on {{ $labels.instance }} is over 90% full, or will be full in 4 hours."

      # A killed watch leaves its last file behind, which goes on saying "healthy".
      - alert: NodeagentWatchGone
        expr: nodeagent_watch_running == 0 or time() - nodeagent_report_timestamp_seconds > 180
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "nodeagent watch has stopped on {{ $labels.instance }}, so nothing checks, backs up or drains that node."

      # The hour lets a snapshot complete. A node that has never had a backup has no timestamp.
      - alert: NodeagentBackupOverdue
        expr: >-
          nodeagent_backup_interval_seconds
          unless time() - nodeagent_backup_last_success_timestamp_seconds < 2 * nodeagent_backup_interval_seconds
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has missed two backups. Run `nodeagent status` there."

      # Every node with backup.copy has the first metric. The hours let a copy complete.
      - alert: NodeagentBackupCopyOverdue
        expr: >-
          nodeagent_backup_copy_failed
          unless time() - nodeagent_backup_copy_last_success_timestamp_seconds < 2 * nodeagent_backup_interval_seconds
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "The other region lacks the last two backups of {{ $labels.instance }}. Run `nodeagent status` there."

      # A set can be complete although backup.after keeps failing, and the service is still paused.
      - alert: NodeagentBackupFailing
        expr: nodeagent_backup_failed == 1 or nodeagent_backup_prune_failed == 1 or nodeagent_backup_copy_failed == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot make, copy or delete a backup. Run `nodeagent status` there."

      - alert: NodeagentFileStale
        expr: nodeagent_files_stale > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A file on {{ $labels.instance }} could not be brought up to date with its source. Run `nodeagent status` there."

      - alert: NodeagentOnChangeFailing
        expr: nodeagent_files_on_change_owed > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "on_change has not succeeded on {{ $labels.instance }}, so the service may still use a file's old value."
