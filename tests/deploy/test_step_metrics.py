"""The metrics of ``check-step``, through a real Pushgateway, node_exporter and promtool."""

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from logwatch.monitor.ingest.naming import MAX_LABEL
from logwatch.monitor.serve.step_metrics import StepExporter, step_metrics
from tests.deploy.tools import check, tool
from tests.step import results


def samples(text):
    families = text_string_to_metric_families(text)
    return [one for family in families for one in family.samples if "logwatch_step" in one.name]


def statuses(server):
    found = samples(server.request("/metrics"))
    return sorted(
        (s.labels["step"], s.labels["status"]) for s in found if s.value and "status" in s.labels
    )


@pytest.mark.parametrize("name", ["jobs/canary.py:train", 'night+ly "é" run?#'])
def test_each_push_replaces_all_of_the_last(servers, name):
    gateway = servers.pushgateway()
    exporter = StepExporter(name, None, gateway.address, pytest.fail)
    assert exporter.finish(results.affected())
    assert statuses(gateway) == [(name, "affected")]
    assert 'source_line="model.py:55"' in gateway.request("/metrics")
    assert StepExporter(name, None, gateway.address, pytest.fail).finish(results.healthy())
    assert statuses(gateway) == [(name, "passed")]
    assert "model.py" not in gateway.request("/metrics")
    exporter.start()
    assert statuses(gateway) == [(name, "running")]
    assert "logwatch_step_max_error_ratio" not in gateway.request("/metrics")


def test_a_lost_push_is_reported_without_the_password_and_the_textfile_is_written(
    servers, tmp_path
):
    gateway, warnings = servers.pushgateway(), []
    url = f"http://me:secret@{gateway.address}/wrong-prefix"
    exporter = StepExporter("a", str(tmp_path / "a.prom"), url, warnings.append)
    assert not exporter.finish(results.affected(affected="unknown"))
    [warning] = warnings
    assert "HTTP status 404" in warning
    assert "secret" not in warning
    assert StepExporter("b", str(tmp_path / "b.prom"), None, pytest.fail).finish(None)
    assert statuses(servers.node_exporter(tmp_path)) == [("a", "unknown"), ("b", "error")]


def test_the_series_are_bounded_and_pass_promtool():
    large = results.large(1000)
    large.leaves.append(results.leaf("x\n" * 5000, 1e6))
    few, many = (
        generate_latest(step_metrics("a", "affected", result)).decode()
        for result in (results.affected(), large)
    )
    assert len(samples(few)) == len(samples(many))
    assert all(len(text) <= MAX_LABEL for one in samples(many) for text in one.labels.values())
    check(tool("promtool"), "check", "metrics", input=many)
