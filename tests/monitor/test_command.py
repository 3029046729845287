"""`logwatch watch` as a process."""

import base64
import http.server
import json
import os
import signal
import socket
import subprocess
import threading
import urllib.error

import jsonschema
import pytest

from logwatch.model.errors import LogwatchError
from logwatch.monitor.settings import load_settings
from tests.monitor.support import Metrics, Running, append, block, eventually
from tests.support import EXAMPLE, ROOT, cli


def test_it_serves_resumes_and_ends_on_sigterm(tmp_path):
    log = tmp_path / "slurm-7.out"
    arguments = (tmp_path / "*.out", "--quick")
    with Running(*arguments) as watcher:
        assert watcher.url.startswith("http://127.0.0.1:")
        append(log, EXAMPLE.read_bytes())
        eventually(lambda: watcher.metrics().total(run="slurm-7", kernel="k6431bb5fe5") == 1)
        assert watcher.get("/healthz") == "ok\n"
        assert "repeats every 16 elements" in watcher.get("/?kernel=k6431bb5fe5")
        assert "No mismatch found" in watcher.get("/?run=another")
        report = json.loads(watcher.get("/report.json"))
        jsonschema.validate(report, json.loads((ROOT / "docs/report.schema.json").read_text()))
        with pytest.raises(urllib.error.HTTPError, match="404") as caught:
            watcher.get("/absent")
        caught.value.close()
        second = cli("watch", *arguments, "--listen", "off")
        assert (second.returncode, "another watcher" in second.stderr) == (2, True)
    append(log, EXAMPLE.read_bytes())
    with Running(*arguments) as watcher:
        eventually(lambda: watcher.metrics().total() == 2)
        watcher.send_signal(signal.SIGTERM)
        assert (watcher.wait(60), watcher.stderr.read()) == (0, b"")


def test_tee_passes_every_byte_through(tmp_path):
    data = b"\xff\0\r\x1b[1m" * 100_000 + b"\n" + block(0) + block(1, summary=None) + b"no end"
    textfile = tmp_path / "m.prom"
    arguments = ("-", "--tee", "--listen", "off", "--quick", "--textfile", textfile, "--run", "r")
    result = cli("watch", *arguments, input=data, text=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, data, b"")
    metrics = Metrics(textfile.read_text())
    assert (metrics.by("run"), metrics.total("finished")) == ({"r": 2}, 1)


def test_tee_does_not_wait_for_a_line_to_end():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with Running("-", "--tee", "--quick", **pipes) as watcher:
        watcher.stdin.write(b"41%")
        assert watcher.stdout.read(10) == b"41%"
        watcher.stdout.close()  # and a reader that leaves does not end the job
        watcher.stdin.write(block(0))
        eventually(lambda: watcher.metrics().total() == 1)
        watcher.terminate()
        assert watcher.wait(60) == 0


def test_sigterm_loses_no_line_and_does_not_end_the_job(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    log, textfile, piped = tmp_path / "a.log", tmp_path / "m.prom", block(0) * 20
    with Running("-", log, "--tee", "--quick", "--textfile", textfile, **pipes) as watcher:
        watcher.stdin.write(piped)
        append(log, block(1))
        watcher.terminate()
        assert watcher.wait(60) == 0
        assert Metrics(textfile.read_text()).total() == 21
        assert watcher.communicate(b"saved\n", 60)[0] == piped + b"saved\n"


def test_a_named_pipe_serves_one_job_after_another(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with Running(path, "--quick") as watcher:
        for count in (1, 2):
            path.write_bytes(block(count))
            eventually(lambda count=count: watcher.metrics().total() == count)


@pytest.mark.parametrize("flag", [("--baseline", "absent.json"), ("--since", "soon")])
def test_a_watcher_that_cannot_start_still_passes_the_jobs_output(flag):
    result = cli("watch", "-", "--tee", *flag, input="step\n" * 100_000)
    assert (result.returncode, result.stdout) == (2, "step\n" * 100_000)
    assert result.stderr.count("\n") == 1


def test_a_gateway_that_is_down_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    received = []

    class Gateway(http.server.BaseHTTPRequestHandler):
        status = 503

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.path, self.headers["Authorization"], Metrics(body.decode())))
            self.send_response(self.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://me:secret@127.0.0.1:{server.server_port}"
        command = ("watch", "-", "--listen", "off", "--quick", "--push", url)
        failed = cli(*command, input=block(0).decode())
        Gateway.status = 200
        again = cli(*command, *failed.stderr.rpartition(" with ")[2].split(), input="")
        server.shutdown()
    assert (failed.returncode, again.returncode) == (2, 0)
    assert "HTTP status 503" in failed.stderr
    assert "secret" not in failed.stderr
    path, login, metrics = received[-1]
    assert (path, metrics.total()) == (received[0][0], 1)
    assert base64.b64decode(login.split()[1]) == b"me:secret"


def test_once_reads_what_is_there(tmp_path):
    append(tmp_path / "a.log", block(0) + block(1, summary=None).partition(b"\n")[0])
    command = ("watch", "a.log", "--once", "--quick", "--textfile", "m.prom")
    for _ in range(2):
        assert cli(*command, cwd=tmp_path).returncode == 0
        assert Metrics((tmp_path / "m.prom").read_text()).total() == 2
    assert cli(*command, "--since", "now", "--state", "new", cwd=tmp_path).returncode == 0
    absent = cli("watch", "absent.log", "--once", cwd=tmp_path)
    assert (absent.returncode, absent.stderr) == (2, "logwatch: no file matches absent.log\n")


def test_an_address_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli("watch", tmp_path, "--listen", f":{port}")
    assert result.returncode == 2
    assert result.stderr.startswith(f"logwatch: cannot listen on 127.0.0.1:{port}: address")


def test_flags_outrank_the_environment_which_outranks_the_file(tmp_path, monkeypatch):
    config = tmp_path / "watch.toml"
    config.write_text(
        'paths = ["logs", "-"]\nrun = "f"\nworkload = "f"\nmax-series = 7\nlisten = 9'
    )
    monkeypatch.setenv("LOGWATCH_RUN", "e")
    monkeypatch.setenv("LOGWATCH_WORKLOAD", "e")
    monkeypatch.setenv("LOGWATCH_PORT", "tcp://set-by-kubernetes")
    settings = load_settings({"run": "flag", "workload": None, "paths": []}, str(config))
    assert (settings.run, settings.workload, settings.max_series) == ("flag", "e", 7)
    assert (settings.paths, settings.listen) == ([str(tmp_path / "logs"), "-"], ("127.0.0.1", 9))


@pytest.mark.parametrize(
    ("flags", "toml", "message"),
    [
        ({"paths": []}, "", "nothing to watch"),
        ({"tee": True}, "", "needs - among the paths"),
        ({"listen": "host:99999"}, "", "^--listen: 'host:99999' is not HOST:PORT"),
        ({"run_pattern": "("}, "", "^--run-pattern: .* not a regular expression"),
        ({"expire": "soon"}, "", "^--expire: 'soon' is not a duration"),
        ({"push": "file:///x"}, "", "^--push: this is not an address"),
        ({}, "judge_cpu = 0", r"w\.toml: judge_cpu: .* greater than 0"),
        ({}, "max_serie = 1", r"w\.toml: max_serie: no such setting"),
        ({}, "state = 1", r"w\.toml: state: this is not a path"),
        ({}, "= 1", r"w\.toml: not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named_with_its_source(tmp_path, flags, toml, message):
    (tmp_path / "w.toml").write_text(toml)
    with pytest.raises(LogwatchError, match=message):
        load_settings({"paths": ["x"]} | flags, str(tmp_path / "w.toml"))
