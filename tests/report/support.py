"""Reports in the forms that quote a log, made without a process of their own."""

import logwatch
from logwatch.report.excerpt import excerpt_of
from logwatch.report.forms import Form
from logwatch.report.render import render
from tests.support import ROOT, Thread, encode, failed, kernel

EXAMPLE_HLO = ROOT / "examples" / "a100-gemm.hlo"
MARKUP = "</noscript></pre></script><img src=x onerror=alert(1)><b>x</b>{{7*7}}&amp;"


def written(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(lines))
    return path


def excerpts(kernels):
    return {kernel.id: excerpt_of(kernel) for kernel in kernels}


def rendered(report, form, **options):
    return "".join(render(report, Form(form), **options))


def quick(*logs):
    return logwatch.explain(logs, quick=True)


def many_kernels(count):
    thread = Thread()
    return [line for seed in range(count) for line in thread.block(failed(kernel(seed), seed=seed))]
