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
