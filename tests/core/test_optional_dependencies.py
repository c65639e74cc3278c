import shlex
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from intentgym.core import optional_dependencies

DECLARED = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]


def get_error_message(extra):
    with pytest.raises(ModuleNotFoundError) as error:
        optional_dependencies.require_extra(extra, "an_absent_module")
    assert error.value.name == "an_absent_module"
    return str(error.value)


def test_require_extra_accepts_installed_module():
    optional_dependencies.require_extra("rl", "json")


@pytest.mark.parametrize("extra", ["rl", "play", "cluster"])
def test_error_lists_requirements_of_extra(extra):
    first, second = (line.partition("with: ")[2] for line in get_error_message(extra).splitlines())
    pip, install, *libraries = shlex.split(first)
    assert (pip, install) == ("pip", "install")
    assert sorted(libraries) == sorted(DECLARED["optional-dependencies"][extra])
    assert second.startswith(f"pip install '.[{extra}]'")


def test_error_without_metadata_suggests_installing_clone(monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", raise_not_found)
    assert get_error_message("rl").endswith("Install it with: pip install '.[rl]' in a clone of intentgym")
