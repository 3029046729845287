"""Set up each Python process of the job as it starts. A ``sitecustomize`` module calls ``start``.

The hook restores the job's own PYTHONPATH and ``sys.path``, makes sure that child processes still
get the hook, and loads ``recorder`` when jax is imported. Nothing here may print, or raise an error
of its own.

This file must be valid in Python 3.9, and may import only what is loaded when Python starts: any
other module could hide one of the job's, or be hidden by it.
"""

import os
import sys
from _thread import allocate_lock, start_new_thread

from logwatch.run import variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_JAX_MODULES = (
    "jax._src.xla_bridge",
    "jax._src.compiler",
    "jax.experimental.serialize_executable",
    "jax",
)
#: Where ``env`` comes among the arguments of ``Popen.__init__``, and of the functions in ``os``.
_POPEN_ENV, _OS_ENV = 11, 2


def start(run: str, logging: "Mapping[str, str]") -> None:
    """Set this process up for the ``run`` folder."""
    _restore_sys_path(run)
    environment = _Environment(run, logging)
    environment.install()
    actions = dict.fromkeys(_JAX_MODULES, _RecorderLoader(run).attach)
    _ImportWatcher({"subprocess": environment.wrap_popen, **actions}).install()


def _restore_sys_path(run: str) -> None:
    """Make ``sys.path`` what it would be without the hook.

    That includes the working folder, if the job's own PYTHONPATH would have had an empty entry.
    """
    hook = os.path.join(run, variables.HOOK_FOLDER)
    entries = os.environ.get("PYTHONPATH", "")
    own = variables.without_hook(entries, run)
    if own and "" in own.split(os.pathsep) and "" not in entries.split(os.pathsep):
        given = [os.path.abspath(entry) for entry in own.split(os.pathsep)]
        sys.path[:] = dict.fromkeys([*given, *sys.path])
    sys.path[:] = [entry for entry in sys.path if entry != hook]
    sys.path_importer_cache.pop(hook, None)


def _replace(owner: "Any", name: str, wrapper: "Any") -> None:
    """Replace a function with ``wrapper``, which pickle and inspect will take for the original."""
    original = wrapper.__wrapped__ = getattr(owner, name)
    for attribute in ("__name__", "__qualname__", "__doc__"):
        setattr(wrapper, attribute, getattr(original, attribute))
    wrapper.__module__ = getattr(owner, "__module__", owner.__name__)
    setattr(owner, name, wrapper)


class _Environment:
    """Lets ``os.environ`` hold what the job has set, while XLA and child processes get our values.

    Those read the C environment, which Python changes only through ``os.putenv`` and
    ``os.unsetenv``. A child that is given an environment gets our values if that still names the
    run's folder, as any copy of ``os.environ`` does.
    """

    def __init__(self, run: str, logging: "Mapping[str, str]") -> None:
        self._run, self._logging = run, logging
        self._names = ("PYTHONPATH", variables.FOLDER, *logging)
        self._own = {name: os.environ[name] for name in self._names if name in os.environ}
        self._putenv, self._unsetenv = os.putenv, os.unsetenv

    def install(self) -> None:
        def putenv(name: "Any", value: "Any", /) -> None:
            self._putenv(name, value)
            self._changed(os.fsdecode(name), os.fsdecode(value))

        def unsetenv(name: "Any", /) -> None:
            self._unsetenv(name)
            self._changed(os.fsdecode(name), None)

        _replace(os, "putenv", putenv)
        _replace(os, "unsetenv", unsetenv)
        for name in ("execve", "posix_spawn", "posix_spawnp"):
            if hasattr(os, name):
                self._wrap_starter(os, name, _OS_ENV)
        own_path = variables.without_hook(os.environ.get("PYTHONPATH"), self._run)
        if own_path is None:
            os.environ.pop("PYTHONPATH", None)
        else:
            os.environ["PYTHONPATH"] = own_path

    def wrap_popen(self, subprocess: "ModuleType") -> None:
        self._wrap_starter(subprocess.Popen, "__init__", _POPEN_ENV)

    def _ours(self, own: "Mapping[str, str]") -> "dict[str, str]":
        """Return the variables to lay over the job's ``own``, if those still name this run."""
        if own.get(variables.FOLDER) != self._run:
            return {}
        path = variables.with_hook(own.get("PYTHONPATH"), self._run)
        return {"PYTHONPATH": path, **variables.verbose(own, self._logging)}

    def _changed(self, name: str, value: "str | None") -> None:
        """Record that the job set or unset a variable, and put our values back over it."""
        if name not in self._names:
            return
        if value is None:
            self._own.pop(name, None)
        else:
            self._own[name] = value
        values = {**self._own, **self._ours(self._own)}
        for each in self._names:
            if each in values:
                self._putenv(each, values[each])
            else:
                self._unsetenv(each)

    def _for_child(self, given: "Any") -> "Any":
        try:
            own = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        except Exception:  # None, or something that the wrapped function will complain of
            return given
        ours = self._ours(own)
        return {**own, **ours} if ours else given

    def _wrap_starter(self, owner: "Any", name: str, position: int) -> None:
        """Make a function that starts a process add our values to its ``env`` argument."""
        original = getattr(owner, name)

        def starter(*args: "Any", **kwargs: "Any") -> "Any":
            if "env" in kwargs:
                kwargs["env"] = self._for_child(kwargs["env"])
            elif len(args) > position:
                args = (*args[:position], self._for_child(args[position]), *args[position + 1 :])
            return original(*args, **kwargs)

        _replace(owner, name, starter)
        if original in os.supports_fd:
            os.supports_fd.add(starter)


class _RecorderLoader:
    """Loads ``recorder`` while jax is being imported. By then, jax has loaded all that it needs."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._package = sys.modules[str(__package__)]
        self._recorder: Any = None

    def attach(self, module: "ModuleType") -> None:
        if self._recorder is None:
            name = self._package.__name__
            sys.modules.update({name: self._package, variables.__name__: variables})
            try:
                recorder = __import__(f"{name}.recorder", fromlist=["Recorder"])
            finally:
                forget_package(name)
            self._recorder = recorder.Recorder(self._run, _start_thread)
        self._recorder.attach(module)


def _start_thread(work: "Callable[[], None]") -> "Callable[[], object]":
    """Run ``work`` in a real thread, and return a function that waits for it.

    This module took its two functions from ``_thread`` before gevent could replace them.
    """
    running = allocate_lock()
    running.acquire()

    def run() -> None:
        try:
            work()
        finally:
            running.release()

    start_new_thread(run, ())
    return running.acquire


def forget_package(name: str) -> None:
    """Remove a package from ``sys.modules``, so that the job does not see it."""
    for loaded in list(sys.modules):
        if loaded.partition(".")[0] == name:
            del sys.modules[loaded]


class _ImportWatcher:
    """A finder for ``sys.meta_path`` that calls an action after a module has been imported."""

    def __init__(self, actions: "Mapping[str, Callable[[ModuleType], None]]") -> None:
        self._actions = actions
        self._searching: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._actions:
            if name in sys.modules:
                self._imported(name, sys.modules[name])

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        # Another finder may start a new search from the top, as this one does.
        if name not in self._actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, lambda module: self._imported(name, module))
        return spec  # type: ignore[no-any-return]

    def _imported(self, name: str, module: "ModuleType") -> None:
        try:  # noqa: SIM105, as contextlib may not be imported
            self._actions[name](module)
        except Exception:
            pass


class _Loader:
    """Stands in for a module's loader until the module is executed."""

    def __init__(self, loader: "Any", afterwards: "Callable[[ModuleType], None]") -> None:
        self._loader, self._afterwards = loader, afterwards

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        if module.__spec__.loader is self:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._afterwards(module)
