"""Paths and names leave the archive, and XLA's wording stays."""

from pathlib import Path

import pytest

from gpu_check.anonymous import Anonymizer
from tests.support import EXAMPLE
from tests.synthetic.autotune_logs import FORMS, entry

clean = Anonymizer([Path("/data/Ann Lee/work")], ["alee", "node-7", "triton"], "triton { }")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/bo/env/site-packages/jax/a.py"', 'File "PATH/site-packages/jax/a.py"'),
        ("at /data/Ann Lee/work/job.py:3", "at PATH/job.py:3"),
        ("LD=/opt/acme/lib:/scratch/bo --to=/p/bo", "LD=PATH:PATH --to=PATH"),
        (r'"x\n/nfs/bo/ptxas\nalee"', r'"x\nPATH/ptxas\nNAME"'),
        ("node-7:123 alee_run node-70", "NAME:123 NAME_run node-70"),
        ("GPU-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f at 10.1.2.3", "ID at ID"),
    ],
)
def test_private_text_is_replaced(text, expected):
    assert clean(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLE.read_text(),
        *map(entry, FORMS),
        'fusion(%x, /*index=1*/%w), op_name="jit(f)/jit(main)/dot" 5 / 8192, 3352 GB/s',
        "goo.gle/debugstr triton { } bf16/dump cudnn 9.10.2",
    ],
    ids=range(6),
)
def test_xlas_own_text_is_unchanged(text):
    assert clean(text) == text
