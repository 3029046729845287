"""What differs from one installation to the next."""

import json
from dataclasses import dataclass

DASHBOARD_UID = "xla-logwatch"
INSTANCE = "{instance}"


@dataclass(frozen=True)
class Site:
    #: Where docs/runbooks.md can be read. The default is its path in a checkout.
    runbook_url: str = "docs/runbooks.md"
    #: Grafana's root. The default is where the Compose stack publishes it.
    grafana_url: str = "http://localhost:3000"
    #: Where a browser reaches a watcher's page. INSTANCE stands for its ``instance`` label.
    report_url: str = f"http://{INSTANCE}"
    #: The Prometheus data source that Grafana's own alert rules query.
    datasource_uid: str = "logwatch-prometheus"
    #: A regular expression for the scrape jobs whose targets must be up.
    jobs: str = "logwatch.*"

    def page(self, instance: str, query: str = "") -> str:
        """Return the address of a watcher's page, from the templates of its two parts."""
        return f"{self.report_url.rstrip('/').replace(INSTANCE, instance)}/{query}"

    @property
    def scraped(self) -> str:
        """Select the watchers that Prometheus scrapes directly. Only those serve a report."""
        return f"up{{job=~{json.dumps(self.jobs)}}}"
