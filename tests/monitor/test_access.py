"""Who may read the watcher's routes. Every server here listens on loopback."""

import os
import socket

import pytest

from logwatch.model.errors import LogwatchError
from logwatch.monitor.serve.access import Access
from logwatch.monitor.serve.server import Server
from logwatch.monitor.settings import Settings, load_settings
from tests.monitor.asking import fetch, login
from tests.monitor.support import Running, block

REPORTS = ("/", "/?all=1", "/report.json", "/report.txt", "/report.md")
PASSWORD = "pa:ss wörd"


@pytest.fixture
def serve(rig, monkeypatch):
    """Start a server that acts as if it listened on ``address``, and return how to ask it."""
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu-07")
    monkeypatch.setattr(socket, "getfqdn", lambda: "gpu-07.lab.example")
    rig.log.write_bytes(block(1))
    rig.start()
    servers = []

    def start(address="127.0.0.1", **given):
        settings = Settings.model_validate(rig.settings | given | {"listen": "127.0.0.1:0"})
        servers.append(server := Server(settings, lambda: rig.watcher.snapshot))
        server.access = Access(settings, address)
        server.start()
        return lambda path, **headers: fetch(server.server_address[1], path, **headers)

    yield start
    for server in servers:
        server.stop()


def test_only_its_own_names_get_the_report(serve):
    get = serve(report_url="https://Watch.example:8443/{instance}")
    own = ["localhost:1", "LOCALHOST.", "[::1]:9877", "10.1.2.3", "gpu-07", "gpu-07.lab.example"]
    for host in [*own, "watch.example"]:
        assert get("/report.txt", Host=host).status == 200, host
    others = ["other.example", "gpu-07.other.example", "127.0.0.1.other.example", "x.watch.example"]
    for host in [
        *others,
        "localhost@other.example",
        "localhost:1.other.example",
        "watch-example.x",
    ]:
        for path in (*REPORTS, "/metrics"):
            reply = get(path, Host=host)
            assert (reply.status, "--report-url" in reply.text) == (421, True), (host, path)


def test_instance_in_the_report_url_stands_only_for_part_of_a_name(serve):
    assert serve(report_url="http://{instance}")("/", Host="other.example").status == 421
    get = serve(report_url="http://{instance}.watch.example")
    assert [get("/", Host=h).status for h in ("n1.watch.example", "n1.x.example")] == [200, 421]


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_scrapes_and_probes_need_no_password_or_setting(serve, tmp_path, address):
    get = serve(address, password_file=str(tmp_path / "absent"))
    hosts = ["10.4.0.7:9877", "logwatch:9877", "logwatch.ml.svc", "logwatch.ml.svc.cluster.local"]
    for host in hosts + ["logwatch.ml", "alias.lab.example"] * (address == "0.0.0.0"):
        assert "logwatch_comparisons_total" in get("/metrics", Host=host).text
        assert get("/healthz", Host=host).text == "ok\n"


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "10.4.0.7"])
def test_off_loopback_there_is_no_report_without_a_password(serve, address):
    get = serve(address)
    for path in REPORTS:
        reply = get(path, **login(""))
        assert (reply.status, "--password-file" in reply.text) == (403, True)


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_the_password_is_asked_for_as_browsers_expect(serve, tmp_path, address):
    (file := tmp_path / "password").write_bytes(f"{PASSWORD}\r\n".encode())
    get = serve(address, password_file=str(file))
    wrong = [{}, login(""), login(PASSWORD[:-1]), login(f"{PASSWORD}x"), login("", PASSWORD)]
    wrong += [{"Authorization": text} for text in ("Basic", "Basic \xff", "Basic a", "Bearer x")]
    for path in REPORTS:
        assert get(path, **login(PASSWORD)).status == 200
        assert get(path, method="HEAD").status == 401
        assert {get(path, **headers).status for headers in wrong} == {401}
    assert get("/").headers["WWW-Authenticate"].startswith("Basic ")
    assert get("/", Host="other.example", **login(PASSWORD)).status == 421


def test_the_file_may_come_change_and_go_while_the_watcher_runs(serve, tmp_path):
    file = tmp_path / "password"
    get = serve("0.0.0.0", password_file=str(file))
    assert get("/").status == 403
    file.write_text("one")
    assert get("/", **login("one")).status == 200
    file.write_text("two")
    assert [get("/", **login(word)).status for word in ("one", "two")] == [401, 200]
    file.write_text("\n")
    assert get("/", **login("")).status == 403
    file.unlink()
    os.mkfifo(file)
    assert get("/", **login("")).status == 403


def test_a_watcher_without_its_password_starts_and_says_so(tmp_path):
    arguments = [tmp_path / "a.log", "--state", tmp_path / "state", "--password-file", "hunter2"]
    with Running(*arguments) as watcher:
        said = watcher.stderr.readline().decode()
        port = int(watcher.url.rpartition(":")[2])
        assert [fetch(port, path).status for path in ("/metrics", "/")] == [200, 403]
        assert "--password-file" in said
        assert "hunter2" not in said + fetch(port, "/").text


@pytest.mark.parametrize(
    "url",
    ["http://me:hunter2/x@gw", "me:12#hunter2@gw:9091", "http://me:1?hunter2@gw", "me:hunter2",
     "http://me:[hunter2]@gw/ x", "ftp://me:hunter2@gw", "http://me:hunter2\uff0f@gw"],
)  # fmt: skip
def test_a_wrong_push_address_is_refused_without_its_password(url):
    with pytest.raises(LogwatchError, match=r"^--push: ") as refused:
        load_settings({"paths": ["x"], "push": url}, None)
    assert "hunter2" not in str(refused.value)
