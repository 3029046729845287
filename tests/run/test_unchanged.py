"""A job does the same under logwatch as alone: each test runs it both ways."""

import sys
import textwrap

import pytest

from tests.run.support import fake_jax, python

#: Prints what a Python process can tell about its surroundings.
VIEW = """
import os, sys
ours = ("LOGWATCH_RUN_FOLDER", "TF_CPP_MIN_LOG_LEVEL", "TF_CPP_VMODULE")
print(sorted(item for item in os.environ.items() if item[0] not in ours))
print(sys.path, sorted(sys.modules), flush=True)
"""
#: Each starts ``child``, a list of words.
STARTERS = [
    "subprocess.run(child)",
    "subprocess.run(child, env=os.environ.copy())",
    "subprocess.run(child, env=dict(os.environb), close_fds=False)",
    "subprocess.run(child, env={**os.environ, 'PYTHONPATH': 'site:other'})",
    "os.environ['PYTHONPATH'] = 'site'; os.system(shlex.join(child))",
    "os.waitpid(os.posix_spawn(child[0], child, os.environ), 0)",
    "os.execv(child[0], child)",
    "os.execvpe(child[0], child, os.environ)",
]


def same(wrapper, job, env=None):
    alone, wrapped = wrapper.alone(job, env), wrapper.run(job, "--quick", env=env)
    assert alone.returncode == 0, alone.stderr
    assert (wrapped.returncode, wrapped.stderr) == (0, alone.stderr)
    assert wrapped.stdout.decode() == alone.stdout.decode()
    return alone.stdout.decode()


@pytest.mark.parametrize("path", [None, "", "src", "src::/lib"])
def test_python_starts_with_its_own_environment_path_and_modules(wrapper, path):
    same(wrapper, python(VIEW), None if path is None else {"PYTHONPATH": path})


@pytest.mark.parametrize("value", ["$PYTHONPATH:src", "src:$PYTHONPATH", "src"])
@pytest.mark.parametrize("given", [{}, {"PYTHONPATH": "lib"}])
def test_a_script_that_extends_pythonpath(wrapper, value, given):
    same(wrapper, ["sh", "-c", f'PYTHONPATH={value} "$@"', "-", *python(VIEW)], given)


def test_a_shell_keeps_its_default_flags_and_its_arguments(wrapper):
    script = 'echo "${XLA_FLAGS:-mine}" "$@"'
    said = same(wrapper, ["sh", "-c", script, "-", "env", "PYTHONPATH=src"])
    assert said == "mine env PYTHONPATH=src\n"


def test_xla_flags_are_the_jobs_own_at_every_moment(wrapper, jax):
    code = """
        import ctypes, os
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        def show(*_):
            print(os.getenv("XLA_FLAGS"), dict(os.environ).get("XLA_FLAGS"), getenv(b"XLA_FLAGS"))
        show()
        import jax
        show()
        os.environ.setdefault("XLA_FLAGS", "--xla_own=1")
        jax.compile(show)
        del os.environ["XLA_FLAGS"]
        jax.compile(show)
    """
    assert same(wrapper, python(code), jax).count("--xla_own=1") == 3


@pytest.mark.parametrize("starter", STARTERS)
def test_a_child_has_its_own_environment_and_is_still_followed(wrapper, tmp_path, starter):
    fake_jax(tmp_path / "site")
    child = python(VIEW + "import jax; jax.compile(cached=True)")
    code = f"import os, shlex, subprocess; child = {child!r}; {starter}"
    same(wrapper, python(code), {"PYTHONPATH": "site"})
    assert "cache was hit (1 in all)" in wrapper.gaps


def test_a_child_that_is_given_a_clean_environment_gets_just_that(wrapper):
    code = """
        import os, subprocess
        subprocess.run(["/usr/bin/env"], env={"A": "1"})
        os.environ.clear()
        subprocess.run(["/usr/bin/env"])
    """
    assert same(wrapper, python(code)) == "A=1\n"


def test_what_the_hook_wraps_can_be_pickled_and_inspected(wrapper, jax):
    code = """
        import inspect, os, pickle, subprocess, jax
        from jax.experimental.serialize_executable import deserialize_and_load
        for function in (os.putenv, os.execve, deserialize_and_load):
            assert pickle.loads(pickle.dumps(function)) is function
        print(list(inspect.signature(subprocess.Popen).parameters), os.execve in os.supports_fd)
        print(type(jax.__loader__), type(subprocess.__spec__.loader))
    """
    same(wrapper, python(code), jax)


def test_the_jobs_logging_level_stays_in_its_view_while_xla_gets_ours(wrapper):
    code = """
        import os
        os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_CPP_VMODULE="mine=2")
        print(os.environ["TF_CPP_MIN_LOG_LEVEL"], os.environ["TF_CPP_VMODULE"], flush=True)
        os.system("echo $TF_CPP_MIN_LOG_LEVEL $TF_CPP_VMODULE")
    """
    own, level, modules = wrapper.run(python(code)).stdout.decode().replace(" ", "", 1).split()
    assert (own, level) == ("3mine=2", "0")
    assert {"mine=2", "autotuner=3"} <= set(modules.split(","))


@pytest.mark.parametrize("where", ["beside the script", "on PYTHONPATH", "in the working folder"])
def test_the_jobs_modules_and_logwatchs_do_not_hide_each_other(wrapper, tmp_path, where):
    names = ["json", "signal", "typing", "subprocess", "random", "pydantic", "numpy"]
    folder = tmp_path if where == "in the working folder" else tmp_path / "src"
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / f"{name}.py").write_text("print('loaded', __name__)")
    script = (tmp_path if where == "on PYTHONPATH" else folder) / "train.py"
    script.write_text(f"print('start'); import {', '.join(names)}")
    env = {"PYTHONPATH": str(folder)} if where == "on PYTHONPATH" else None
    assert same(wrapper, [sys.executable, script], env).count("loaded") == len(names)
    assert wrapper.checked == "unknown"


def test_packages_that_are_installed_through_pythonpath_come_last_for_logwatch(wrapper, tmp_path):
    (tmp_path / "lib" / "pydantic-1.10.dist-info").mkdir(parents=True)
    (tmp_path / "lib" / "pydantic.py").write_text("raise SystemExit('the wrong pydantic')")
    (tmp_path / "src").mkdir()
    code = """
        import sys, logwatch.__main__ as entry
        entry._prefer_own_modules()
        print(sys.path[-1], any(folder.endswith("/src") for folder in sys.path))
    """
    env = {"PYTHONPATH": "src:lib"}
    assert wrapper.alone(python(code), env).stdout.decode() == f"{tmp_path}/lib False\n"
    assert same(wrapper, ["echo", "1"], env) == "1\n"


def test_the_jobs_sitecustomize_takes_effect_once(wrapper, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "pydantic.py").touch()
    (tmp_path / "src" / "sitecustomize.py").write_text(
        textwrap.dedent("""
        import os, pydantic
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_own=1"
        SAW = os.environ["PYTHONPATH"]
        """)
    )
    code = VIEW + "import sitecustomize; print(sitecustomize.SAW, sitecustomize.__file__)"
    assert same(wrapper, python(code), {"PYTHONPATH": "src"}).count("--xla_own=1") == 1


def test_a_run_inside_a_run(wrapper, jax):
    inner = [sys.executable, "-m", "logwatch", "run", "--quick", "-o", "inner.txt", "--"]
    job = python(VIEW + "import jax; jax.compile(cached=True)")
    assert wrapper.run([*inner, *job], env=jax).stdout == wrapper.alone(job, jax).stdout
    assert "cache was hit" in (wrapper.folder / "inner.txt").read_text()


@pytest.mark.parametrize(("env", "status"), [({}, 1), ({"PYTHONPATH": "src"}, 0)])
def test_a_script_that_may_have_lost_its_default_path_is_told_so(wrapper, env, status):
    (wrapper.folder / "src").mkdir()
    (wrapper.folder / "src" / "mine.py").touch()
    script = 'PYTHONPATH=${PYTHONPATH:-src} "$0" -c "import mine"'
    assert wrapper.run(["sh", "-c", script, sys.executable], env=env).returncode == status
    assert ("${PYTHONPATH:-src}" in wrapper.notices) == bool(status)
