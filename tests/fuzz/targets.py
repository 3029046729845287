"""What the fuzzer runs: each takes any bytes to a whole report, and raises only on a fault."""

import json
import tomllib
import zlib
from collections.abc import Callable
from typing import NamedTuple

import logwatch
from logwatch.report.json import render_json
from logwatch.report.render import render_text
from tests.support import EXAMPLE, ROOT, encode, failed, kernel, mixed_log, parse
from tests.synthetic import autotune_logs, planting
from tests.synthetic.hlo_modules import RandomProgram
from tests.synthetic.wrappers import cri, docker, wrap

#: An input of the HLO target is a log, this, and a module: the two must fit for a verdict.
BETWEEN = b"\n--- module ---\n"


class Target(NamedTuple):
    run: Callable
    seeds: Callable


def _render(report):
    json.loads("".join(render_json(report)), parse_constant=_not_strict)
    assert "\x1b" not in render_text(report, everything=True)


def _not_strict(word):
    raise AssertionError(f"{word} in the JSON report")


def run_log(data, folder):
    (folder / "job.log").write_bytes(data)
    _render(logwatch.explain(folder / "job.log", quick=True))
    cuts = [zlib.crc32(data, n) % (len(data) + 1) for n in range(3)]
    assert repr(parse(data)[0]) == repr(parse(data, cuts)[0]), "the cuts changed the result"


def log_seeds():
    lines = mixed_log()
    yield from (encode(lines[start : start + 30]) for start in range(0, len(lines), 25))
    yield from (encode(wrap(lines[:12], wrapper)) for wrapper in (cri, docker))
    for path in sorted((ROOT / "parsers").glob("*.toml")):
        yield from (one["log"].encode() for one in tomllib.loads(path.read_text())["example"])


def run_hlo(data, folder):
    log, _, module = data.rpartition(BETWEEN)
    (folder / "job.log").write_bytes(log or EXAMPLE.read_bytes())
    (folder / "module.hlo").write_bytes(module)
    _render(logwatch.explain(folder / "job.log", dump=folder / "module.hlo"))


def hlo_seeds():
    yield EXAMPLE.with_suffix(".hlo").read_bytes()
    for case in filter(None, map(planting.plant, range(24))):
        yield encode(case.log) + BETWEEN + case.hlo.encode()
    yield from (RandomProgram(seed).fusion_text().encode() for seed in range(24))


def run_textproto(data, folder):
    (folder / "autotune.txt").write_bytes(data)
    _render(logwatch.explain(folder / "autotune.txt", quick=True))


def textproto_seeds():
    told = autotune_logs.Try(64, 4100, "wrong", autotune_logs.value_report(failed(kernel(1, 5))))
    for form in autotune_logs.FORMS:
        yield autotune_logs.entry(form).encode()
        yield autotune_logs.entry(form, tries=[autotune_logs.Try(0, 8200), told]).encode() * 2
        yield autotune_logs.entry(form, tries=[autotune_logs.Try(8, 1, "bounds")]).encode()


TARGETS = {
    "log": Target(run_log, log_seeds),
    "hlo": Target(run_hlo, hlo_seeds),
    "textproto": Target(run_textproto, textproto_seeds),
}
