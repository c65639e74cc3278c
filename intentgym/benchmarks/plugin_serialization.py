"""Pickles that include a plug-in's code: to send it to a worker, and to detect whether it has changed."""

import contextlib
import functools
import hashlib
import inspect
import io
import os
import re
import sysconfig
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from intentgym.core import plugin_loading
from intentgym.core.plugin_loading import Plugin

_INSTALLED_DIRECTORIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).resolve().parents[1]}{os.sep}",
)
_CLASS_TRACKING_ID = re.compile(r"[0-9a-f]{32}")
"""cloudpickle gives each class that it pickles by value a random UUID."""
_INCIDENTAL_CLASS_ATTRIBUTES = {"__annotations_cache__", "__firstlineno__", "__slotnames__"}


@contextlib.contextmanager
def pickle_plugins_by_value(plugins: Iterable[Plugin]) -> Iterator[None]:
    """Make cloudpickle include the code of the plug-ins' modules, unless those are installed."""
    with contextlib.ExitStack() as stack:
        for module in {module for plugin in plugins for module in _find_modules(plugin) if _is_local(module)}:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def compute_plugin_fingerprint(plugin: Plugin, instance: object) -> str:
    """Hash the code of `plugin` and the state of `instance`, such as weights. Later file reads are not covered."""
    # An object's pickle holds its local code, so unrelated edits of the script that defines it change nothing.
    modules = [module for module in _find_modules(plugin) if plugin.module or not _is_local(module)]
    sources = [path.read_bytes() for path in sorted(filter(None, map(_get_source_path, modules)))]
    try:
        with pickle_plugins_by_value([plugin]):
            return digest_bytes(*sources, _pickle_canonically(instance))
    except Exception:  # an unpicklable object without a source file must never match another
        return digest_bytes(*sources) if plugin.module else uuid.uuid4().hex


def digest_object(value: object) -> str:
    """Hash `value` by content. An unpicklable value gets a unique digest."""
    try:
        return digest_bytes(_pickle_canonically(value))
    except Exception:
        return uuid.uuid4().hex


def _pickle_canonically(value: object) -> bytes:
    _CanonicalPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


class _CanonicalPickler(cloudpickle.Pickler):
    """Writes the same bytes for equal contents in any process. The output is only for hashing, and cannot be loaded.

    A plain pickle also records which equal immutable values are one object, which depends on interning and on whether
    a module came from its `.pyc` file, and the order of sets, which depends on the process's hash seed.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._interned: dict[tuple[type, str | bytes], str | bytes] = {}

    def persistent_id(self, value: Any) -> object:
        """Return the canonical form of `value`, or None to pickle it normally. A new list is never in the memo."""
        value_type = type(value)
        if value_type in (str, bytes):
            return self._interned.setdefault((value_type, value), value)
        if value_type is tuple:
            return ["tuple", *value]
        if value_type in (set, frozenset):
            return [value_type.__name__, *sorted(value, key=_pickle_canonically)]
        if value_type is CodeType:  # a notebook gives each cell a new file name after a restart
            code = value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return ["code", self.dispatch_table[CodeType](code)[1]]
        if value_type is TypeVar:
            return ["TypeVar", value.__name__]
        if value_type is plugin_loading.TraceToken:
            return ["Token", value.value]
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not isinstance(value, type) or len(reduced) < 3:
            return reduced
        constructor, arguments, (attributes, slot_state), *rest = reduced
        arguments = tuple(x for x in arguments if not (isinstance(x, str) and _CLASS_TRACKING_ID.fullmatch(x)))
        attributes = {name: x for name, x in attributes.items() if name not in _INCIDENTAL_CLASS_ATTRIBUTES}
        return constructor, arguments, (attributes, slot_state), *rest


def digest_bytes(*contents: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of the concatenated `contents`."""
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def _find_modules(plugin: Plugin) -> set[ModuleType]:
    """Return the modules that define `plugin`, and those that they import from their directories, transitively."""
    roots = [plugin.module, *map(_get_defining_module, (plugin.target, *plugin.dependencies))]
    pending = [module for module in roots if module]
    directories = {path.parent for module in filter(_is_local, pending) if (path := _get_source_path(module))}

    def is_in_directories(module: ModuleType) -> bool:
        path = _get_source_path(module)
        return path is not None and _is_local(module) and not directories.isdisjoint(path.parents)

    modules: set[ModuleType] = set()
    while pending:
        if (module := pending.pop()) not in modules:
            modules.add(module)
            if is_in_directories(module):
                imported = filter(None, map(inspect.getmodule, list(vars(module).values())))
                pending += filter(is_in_directories, imported)
    return modules


def _get_defining_module(value: object) -> ModuleType | None:
    return _get_defining_module(value.func) if isinstance(value, functools.partial) else inspect.getmodule(value)


def _get_source_path(module: ModuleType) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path.resolve() if path.is_file() else None


def _is_local(module: ModuleType) -> bool:
    """Return whether `module` has a source file that is not installed, and that a worker therefore may lack."""
    path = _get_source_path(module)
    return path is not None and not str(path).startswith(_INSTALLED_DIRECTORIES)
