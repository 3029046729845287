# The Compose stack uses this whole file. For an Alertmanager that you already have, copy
# the child route and the inhibit rules, and point the two receivers at your pager and your tickets.
templates:
  - logwatch.tmpl

route:
  receiver: logwatch-ticket
  routes:
    - matchers: ['alertname =~ "Logwatch.+"']
      receiver: logwatch-ticket
      # Do not group by run, kernel or alert name. Thirty kernels of one job should be one
      # notification, and so should one kernel across a fleet.
      group_by: [severity, topic]
      # Long enough for every watcher to be scraped, and for most verdicts to settle.
      group_wait: 2m
      group_interval: 5m
      repeat_interval: 12h
      routes:
        - matchers: ['severity = "critical"']
          receiver: logwatch-page
          group_wait: 1m

inhibit_rules:
  # Paging for a kernel suppresses its tickets.
  - source_matchers: ['alertname = "LogwatchJobAtRisk"']
    target_matchers: ['alertname =~ "Logwatch.+"', 'topic = "kernel"', 'severity = "warning"']
    equal: [run, kernel]
  # The more specific alerts suppress the general one.
  - source_matchers: ['alertname =~ "Logwatch(OutOfBoundsWrite|NonFiniteValues|PrecisionRegression)"']
    target_matchers: ['alertname = "LogwatchNewMismatch"']
    equal: [run, kernel]

# An alert on a kernel ends when the job stops writing or the mismatch is old, not when the job is
# fixed, so it must not close an incident. That is why send_resolved is off.
# "notices" is the Compose service that prints them.
receivers:
  - name: logwatch-page
    webhook_configs:
      - url: http://notices:8080/page
        send_resolved: false
  - name: logwatch-ticket
    webhook_configs:
      - url: http://notices:8080/ticket
        send_resolved: false
