# Alerts for when Steadyline cannot raise the alarm itself. Its own rules watch the callers.
# Add this file to `rule_files`. It expects the scrape job to be named "steadyline".
groups:
  - name: steadyline
    rules:
      # /metrics answers 503 while Postgres is away, so that is a failed scrape too.
      - alert: SteadylineDown
        expr: max by (job) (up{job="steadyline"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Steadyline is down, or cannot reach Postgres.
          description: >-
            No node has given its metrics for a minute. Fetch /healthz. If that fails, callers are
            not being answered. If it answers, read the scrape's error on Prometheus' Targets page:
            503 or a timeout means that Postgres is away, so calls go on but no rule is evaluated,
            and 401 means that the API token is wrong.

      - alert: SteadylineNotScraped
        expr: absent(up{job="steadyline"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no target in the job steadyline.
          description: >-
            None of Steadyline's other alerts here can fire. Check the job's name and its service
            discovery.

      - alert: SteadylineNodeUnreachable
        expr: up{job="steadyline"} == 0 and on (job) max by (job) (up{job="steadyline"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.instance }} does not give its metrics, though others do.
          description: It has stopped, or it cannot reach Postgres. Read its log.

      - alert: SteadylineNoNodeReady
        expr: max by (job) (steadyline_ready_nodes) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Steadyline node is taking calls.
          description: >-
            Every node is starting, draining or unable to write its heartbeat. Fetch /readyz on
            each, and read their logs.

      # The timestamp has no sample until the first evaluation, which is the second case.
      - alert: SteadylineEvaluationsStopped
        expr: >-
          time() - max by (job) (steadyline_last_evaluation_timestamp_seconds) > 60
          or max by (job) (steadyline_ready_nodes)
          unless max by (job) (steadyline_last_evaluation_timestamp_seconds)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Steadyline is not evaluating its rules.
          description: >-
            Calls go on, but nobody would be told if they failed. Check the worker, beat and Redis.

      - alert: SteadylineCannotNotify
        expr: max by (job) (steadyline_failing_destinations) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Steadyline's messages to a destination are failing.
          description: An incident may reach nobody. The overview names the destination and the error.

      - alert: SteadylineCountersStalled
        expr: time() - max by (job) (steadyline_last_rollup_timestamp_seconds) > 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Steadyline's counters are more than 10 minutes behind.
          description: >-
            Their rates read as 0, whatever is happening to callers. Read the worker's log.

      - alert: SteadylineRecordsDropped
        expr: max by (job) (increase(steadyline_records_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Steadyline has dropped records.
          description: >-
            A node could keep them neither in Postgres nor on its disk, so the figures leave them
            out. Check both.
