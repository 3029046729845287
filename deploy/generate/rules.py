"""The alerts, in the forms that Prometheus, its Kubernetes operator and Grafana load."""

import json
from typing import Any

from deploy.generate.alerts import LAST_MISMATCH, WINDOW, WINDOW_MINUTES, Alert, alerts
from deploy.generate.site import DASHBOARD_UID, INSTANCE, Site

Document = dict[str, Any]

GROUP = "logwatch"
INTERVAL = "30s"
#: The topics whose alerts have the label ``run``.
_ABOUT_A_RUN = ("kernel", "run")


def _lookup(query: str, template: str) -> str:
    """Render the first result of a query about the alert's kernel, for which ``THIS`` stands."""
    query = query.replace("THIS", "run=%[1]q,kernel=%[2]q")
    found = f"printf `{query}` .Labels.run .Labels.kernel | query"
    return "{{ with " + found + " }}{{ with first . }}" + template + "{{ end }}{{ end }}"


#: The verdict can change while an alert fires, so it is looked up and not made a label.
#: Grafana's templates cannot run queries, so its rules lack this annotation.
VERDICT = _lookup(
    'logwatch_kernel_info{THIS,at_risk="yes"} or on () logwatch_kernel_info{THIS}',
    '{{ with .Labels.name }}{{ printf "%q" . }}: {{ end }}{{ .Labels.verdict }}, '
    "wrong side {{ .Labels.wrong_side }}, at risk {{ .Labels.at_risk }}, "
    "evidence {{ .Labels.evidence }}",
) + _lookup(
    f"max(last_over_time(logwatch_kernel_max_relative_error{{THIS}}[{WINDOW}])) * 100",
    ', error up to {{ printf "%.3g" .Value }}%',
)


def _labels(alert: Alert) -> dict[str, str]:
    return {"severity": alert.severity, "topic": alert.topic}


def _report_url(alert: Alert, site: Site, *, can_query: bool) -> dict[str, str]:
    """Link to the alert's subject on a watcher's page.

    An alert on a kernel or a run has no instance, so a watcher that reports it is looked up.
    """
    if alert.topic not in _ABOUT_A_RUN:
        return {}
    query, series, labels = "?run={{ urlquery .Labels.run }}", "logwatch_run_info", ["run"]
    if alert.topic == "kernel":
        query += "&kernel={{ urlquery .Labels.kernel }}"
        series, labels = LAST_MISMATCH, ["run", "kernel"]
    if INSTANCE not in site.report_url:
        return {"report_url": site.page("", query)}
    if not can_query:
        return {}
    selector = f"{series}{{{','.join(f'{name}=%q' for name in labels)}}}"
    watchers = json.dumps(f"{selector} and on (job, instance) {site.scraped.replace('%', '%%')}")
    found = f"printf {watchers} {' '.join(f'.Labels.{name}' for name in labels)} | query"
    lookup = "{{ with " + found + ' }}{{ with sortByLabel "instance" . | first }}'
    page = site.page("{{ .Labels.instance }}", query)
    return {"report_url": lookup + page + "{{ end }}{{ end }}"}


def _annotations(alert: Alert, site: Site) -> dict[str, str]:
    run = "?var-run={{ urlquery .Labels.run }}" if alert.topic in _ABOUT_A_RUN else ""
    return {
        "summary": alert.summary,
        "description": alert.description,
        "runbook_url": f"{site.runbook_url}#{alert.name.lower()}",
        "dashboard_url": f"{site.grafana_url.rstrip('/')}/d/{DASHBOARD_UID}{run}",
    }


def prometheus_rules(site: Site) -> Document:
    rules = [
        {
            "alert": alert.name,
            "expr": alert.expression,
            **({} if alert.pending == "0s" else {"for": alert.pending}),
            "labels": _labels(alert),
            "annotations": _annotations(alert, site)
            | _report_url(alert, site, can_query=True)
            | ({"verdict": VERDICT} if alert.topic == "kernel" else {}),
        }
        for alert in alerts(site)
    ]
    return {"groups": [{"name": GROUP, "rules": rules}]}


def operator_rules(site: Site) -> Document:
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {
            "name": "logwatch",
            "namespace": "logwatch",
            "labels": {"app.kubernetes.io/name": "logwatch"},
        },
        "spec": prometheus_rules(site),
    }


def grafana_rules(site: Site) -> Document:
    group = {
        "orgId": 1,
        "name": GROUP,
        "folder": "logwatch",
        "interval": INTERVAL,
        "rules": [_grafana_rule(alert, site) for alert in alerts(site)],
    }
    return {"apiVersion": 1, "groups": [group]}


def _grafana_rule(alert: Alert, site: Site) -> Document:
    """Grafana fires on a value other than 0, and every expression gives 1 or nothing."""
    query = {
        "refId": "A",
        "datasourceUid": site.datasource_uid,
        "relativeTimeRange": {"from": WINDOW_MINUTES * 60, "to": 0},
        "model": {"refId": "A", "expr": alert.expression, "instant": True, "range": False},
    }
    condition = {
        "refId": "B",
        "datasourceUid": "__expr__",
        "relativeTimeRange": {"from": 0, "to": 0},
        "model": {
            "refId": "B",
            "type": "threshold",
            "expression": "A",
            "conditions": [{"evaluator": {"type": "gt", "params": [0]}}],
        },
    }
    return {
        "uid": alert.name.lower(),
        "title": alert.name,
        "condition": "B",
        "data": [query, condition],
        "for": alert.pending,
        # An empty result means that all is well. A failed query must neither page nor resolve a
        # page, so only LogwatchNoWatchers, a ticket, fires when Prometheus cannot be reached.
        "noDataState": "OK",
        "execErrState": "Alerting" if alert.name == "LogwatchNoWatchers" else "KeepLast",
        "labels": _labels(alert),
        "annotations": _annotations(alert, site) | _report_url(alert, site, can_query=False),
    }
