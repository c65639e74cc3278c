"""Loads plug-ins: tasks, agents, estimators, users and metrics that are not part of this package."""

import dataclasses
import functools
import importlib
import inspect
import re
import sys
import textwrap
import traceback
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

from intentgym.core.pytrees import pytree, static

_REFERENCE_PATTERN = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<object>[\w.]+)")
_LIBRARY_DIRECTORIES = tuple(str(Path(module).parent) for module in (jax.__file__, Path(__file__).parent))
_MAX_MESSAGE_LENGTH = 400


@dataclasses.dataclass(frozen=True, eq=False)
class Plugin:
    """A loaded plug-in, with its name in results and error messages."""

    name: str
    target: Any
    """The class, function or instance."""
    module: ModuleType | None = None
    """The module that the reference names, or None if the plug-in was passed as an object."""
    dependencies: tuple[object, ...] = ()
    """Further objects whose code belongs to the plug-in, such as the users and agents of a task."""

    @classmethod
    def from_object(cls, target: object, name: str | None = None) -> "Plugin":
        """Return the plug-in for `target`. The default name is that of the function or class."""
        return cls(getattr(target, "__name__", type(target).__name__) if name is None else name, target)

    @classmethod
    def from_reference(cls, reference: str) -> "Plugin":
        """Import `module:object` or `path/file.py:object`. Any failure raises a ValueError that names the cause."""
        location, _, attribute_path = reference.rpartition(":")
        try:
            module = _import_module(location)
            return cls(reference, functools.reduce(getattr, attribute_path.split("."), module), module)
        except (Exception, SystemExit) as error:
            raise ValueError(f"Cannot load {reference}: {describe_error(error)}") from error

    @property
    def cache_key(self) -> str | None:
        """The string with which the plug-in declares that its stored episodes may be reused."""
        cache_key = getattr(self.target, "cache_key", None)
        return cache_key if isinstance(cache_key, str) else None

    def __str__(self) -> str:
        return self.name


def is_plugin(name: object) -> bool:
    """Return whether `name` is a `Plugin`, or a string of the form `module:object` or `file.py:object`."""
    return isinstance(name, Plugin) or (isinstance(name, str) and bool(_REFERENCE_PATTERN.fullmatch(name)))


def resolve_plugin(plugin: str | Plugin) -> Any:
    """Return the object that a reference or a `Plugin` stands for."""
    return (plugin if isinstance(plugin, Plugin) else Plugin.from_reference(plugin)).target


def _import_module(location: str) -> ModuleType:
    """Import a module name or a file path. The working directory is also searched, as under `python -m`."""
    is_file_path = location.endswith(".py")
    path = Path(location if is_file_path else f"{location}.py").resolve()
    directory, module_name = (path.parent, path.stem) if is_file_path else (Path.cwd(), location)
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()
    module = importlib.import_module(module_name)
    if (is_file_path or path.is_file()) and Path(getattr(module, "__file__", "") or "").resolve() != path:
        raise ImportError(f"The name {module_name!r} belongs to {module}, not to {path}. Rename your file.")
    return module


def has_parameter(function: object, parameter_name: str) -> bool:
    """Return whether `function` is a Python function or method with a parameter of that name."""
    plain_function = getattr(function, "__func__", function)
    return inspect.isfunction(plain_function) and parameter_name in inspect.signature(plain_function).parameters


def instantiate_plugin(target: Any, world: object = None) -> Any:
    """Call `target` if it is a class or has a parameter `world`, and otherwise return it unchanged."""
    if has_parameter(target.__init__ if inspect.isclass(target) else target, "world"):
        return target(world=world)
    return target() if inspect.isclass(target) else target


def describe_error(error: BaseException) -> str:
    """Return one line with the exception's type, its message, and its innermost frame outside the libraries."""
    plugin_frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((*_LIBRARY_DIRECTORIES, "<", sys.base_prefix, sys.prefix))
    ]
    location = f" ({Path(plugin_frames[-1].filename).name}, line {plugin_frames[-1].lineno})" if plugin_frames else ""
    message = textwrap.shorten(str(error), _MAX_MESSAGE_LENGTH, placeholder=" ...")
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        message = (
            "This is compiled by JAX, so it must use jax.numpy, and jnp.where in place of `if`. "
            "An agent with no `init` runs as plain Python."
        )
    return f"{type(error).__name__}: {message}{location}"


class TraceToken:
    """Holds any `value` in a static field. Each new token causes a new trace, and its pickled copies do not."""

    def __init__(self, value: object = None) -> None:
        self.value, self._id = value, uuid.uuid4().hex

    def __hash__(self) -> int:
        return hash(self._id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TraceToken) and self._id == other._id


@pytree
class _StaticProxy:
    """A pytree without leaves that delegates to the object in `token`."""

    token: TraceToken = static()

    def __repr__(self) -> str:
        return repr(self.token.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "token":
            raise AttributeError(name)
        return getattr(self.token.value, name)


def wrap_as_pytree(component: object) -> Any:
    """Return `component` as a valid argument of a compiled program.

    A pytree of numbers is returned unchanged. Any other object becomes static, so its values are compiled in.
    """
    is_numeric = all(hasattr(leaf, "dtype") or isinstance(leaf, int | float) for leaf in jax.tree.leaves(component))
    return component if is_numeric else _StaticProxy(TraceToken(component))


def unwrap_pytree(component: object) -> Any:
    """Invert `wrap_as_pytree`."""
    return component.token.value if isinstance(component, _StaticProxy) else component
