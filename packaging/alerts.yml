# Example rules for the metrics of `iotracectl monitor --listen`. docs/alerts.md says what to do next.
groups:
  - name: iotracer
    rules:
      - alert: IoHangs
        expr: iotracer_oldest_call_seconds > 10
        labels:
          severity: critical
        annotations:
          summary: "A call on {{ $labels.instance }} has been running for {{ $value | humanizeDuration }}"

      - alert: SlowSyncs
        expr: |
          histogram_quantile(0.99, sum by (instance, path, cgroup, le) (
            rate(iotracer_call_duration_seconds_bucket{op=~"fsync|fdatasync"}[5m])
          )) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One sync in a hundred by {{ $labels.cgroup }} on {{ $labels.path }} takes {{ $value | humanizeDuration }}"

      - alert: CallsHeldBack
        expr: rate(iotracer_wait_seconds_total{reason=~"throttle|dirty|reclaim|freeze"}[5m]) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Calls on {{ $labels.instance }} keep waiting for {{ $labels.reason }}"

      - alert: IotracerLosesEvents
        expr: rate(iotracer_lost_events_total[5m]) > 100
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The I/O metrics of {{ $labels.instance }} are too low; raise the monitor's --buffer"
