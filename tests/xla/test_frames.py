"""The source line is the user's own, and the library's is beside it."""

import importlib.util

import pytest

from logwatch.xla.hlo import operations_in

SITE = "/env/lib/python3.12/site-packages"
DENSE = f"{SITE}/flax/linen/linear.py"
COMPUTATION = """
ENTRY %main (x: f32[4,8], w: f32[8,6]) -> f32[4,6] {{
  %x = f32[4,8]{{1,0}} parameter(0)
  %w = f32[8,6]{{1,0}} parameter(1)
  ROOT %d = f32[4,6]{{1,0}} dot(%x, %w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, metadata={{{}}}
}}
"""  # noqa: E501


def module(files, parents=None, metadata=None):
    """Frame n is line n of the nth file, the outermost first. The dot has the last frame."""
    numbers = range(1, len(files) + 1)
    rows = ["HloModule m", "", "FileNames"]
    rows += [f'{n} "{file}"' for n, file in enumerate(files, 1)]
    rows += ["", "FileLocations"]
    rows += [f"{n} {{file_name_id={n} function_name_id=1 line={n} column=0}}" for n in numbers]
    rows += ["", "StackFrames"]
    for n, parent in enumerate(parents or numbers, 1):
        rows.append(f"{n} {{file_location_id={n} parent_frame_id={parent}}}")
    return "\n".join([*rows, COMPUTATION.format(metadata or f"stack_frame_id={len(files)}")])


def lines(text):
    dot = operations_in(text)[-1]
    return dot.source_line, dot.library_line


@pytest.mark.parametrize(
    ("files", "own"),
    [
        (["/job/train.py", "/job/model.py", DENSE], 2),
        (["/job/model.py", f"{SITE}/unheard_of/layers.py", DENSE], 1),
        (["/job/model.py", "/usr/lib/python3.12/functools.py", "<string>", DENSE], 1),
        (["/job/model.py", "/usr/lib/python3/dist-packages/layers.py"], 1),
        (["/job/my-site-packages/model.py", f"{SITE}/layers.py"], 1),
        ([r"C:\\job\\model.py", r"C:\\env\\Lib\\site-packages\\layers.py"], 1),
        # The user's own code is installed.
        (["/env/bin/train", f"{SITE}/absl/app.py", f"{SITE}/mine/net.py", DENSE], 3),
        (["<frozen runpy>", f"{SITE}/mine/__main__.py", f"{SITE}/mine/net.py", DENSE], 3),
        # Notebooks
        ([f"{SITE}/IPython/core/interactiveshell.py", "/tmp/ipykernel_7/123.py", DENSE], 2),
        ([f"{SITE}/ipykernel/zmqshell.py", "<ipython-input-3-9f2c>", DENSE], 2),
    ],
)
def test_the_innermost_line_of_the_users_comes_with_the_librarys(files, own):
    assert lines(module(files)) == (f"{files[own - 1]}:{own}", f"{files[-1]}:{len(files)}")


@pytest.mark.parametrize(
    "files",
    [
        ["/job/train.py", f"{SITE}/flax/core/lift.py", "/job/model.py"],
        ["/env/bin/train", f"{SITE}/mine/net.py"],
        [f"{SITE}/flax/linen/module.py", DENSE],
    ],
)
def test_the_innermost_line_stands_alone_if_no_other_is_more_the_users(files):
    assert lines(module(files)) == (f"{files[-1]}:{len(files)}", None)


def test_parents_that_are_printed_as_they_are_lead_to_the_same_line():
    files = ["/job/train.py", "/job/model.py", DENSE]
    assert lines(module(files, [0, 1, 2])) == lines(module(files, [1, 2, 3]))


@pytest.mark.parametrize("parents", [[1, 4, 3], [1, 2, 4], [1, 2, 99], [1, 2, 0]])
def test_a_chain_that_loops_or_is_cut_gives_no_line_from_elsewhere(parents):
    files = ["/job/unrelated.py", f"{SITE}/flax/linen/module.py", DENSE]
    assert lines(module(files, parents)) == (f"{DENSE}:3", None)


def test_a_line_stated_in_place_serves_only_where_there_are_no_frames():
    stated = f'source_file="{DENSE}" source_line=2 stack_frame_id=2'
    assert lines(module([], metadata=stated)) == (f"{DENSE}:2", None)
    assert lines(module(["net.py", DENSE], metadata=stated)) == ("net.py:1", f"{DENSE}:2")
    assert lines(module([], metadata="stack_frame_id=2")) == (None, None)


def test_real_frames_lead_through_a_jitted_library_function(tmp_path):
    jax = pytest.importorskip("jax")
    file = tmp_path / "site-packages" / "layers.py"
    file.parent.mkdir()
    file.write_text("import jax\n@jax.jit\ndef dense(x, w):\n    return x @ w\n")
    spec = importlib.util.spec_from_file_location("layers", file)
    layers = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(layers)

    def model(x):
        return layers.dense(x, x)

    text = jax.jit(model).lower(jax.ShapeDtypeStruct((8, 8), "float32")).compile().as_text()
    assert lines(text) == (f"{__file__}:{model.__code__.co_firstlineno + 1}", f"{file}:4")
