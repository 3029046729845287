# Whole, this is the Compose stack's configuration. For an Alertmanager that you already have, copy
# the child route and the inhibit rules, and point the two receivers at your pager and your tickets.
templates:
  - logwatch.tmpl

route:
  receiver: logwatch-ticket
  routes:
    - matchers: ['alertname =~ "Logwatch.+"']
      receiver: logwatch-ticket
      # Not by run, kernel or alert name: thirty kernels of one job are one notice, and so is one
      # kernel across a fleet.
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
  # A page for a kernel makes its tickets needless.
  - source_matchers: ['alertname = "LogwatchJobAtRisk"']
    target_matchers: ['alertname =~ "Logwatch.+"', 'topic = "kernel"', 'severity = "warning"']
    equal: [run, kernel]
  # These say more than that a kernel mismatched.
  - source_matchers: ['alertname =~ "Logwatch(OutOfBoundsWrite|NonFiniteValues|PrecisionRegression)"']
    target_matchers: ['alertname = "LogwatchNewMismatch"']
    equal: [run, kernel]

# An alert on a kernel ends when the job stops writing or the mismatch is old, not when the job is
# fixed, so it must not close an incident: hence send_resolved.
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
