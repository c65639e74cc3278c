"""Libraries that only an extra installs."""

import re
from importlib import metadata
from importlib.util import find_spec


def require_extra(extra: str, module: str) -> None:
    """Raise `ModuleNotFoundError`, with the command that installs `extra`, if `module` is missing."""
    if find_spec(module) is not None:
        return
    advice = f"pip install '.[{extra}]' in a clone of intentgym"
    # Naming the libraries suits every install. `.[extra]` needs a clone, and replaces an editable install.
    if libraries := " ".join(f'"{library}"' for library in _list_requirements(extra)):
        advice = f"pip install {libraries}\nor with: {advice}"
    raise ModuleNotFoundError(f"This needs {module}, from the extra {extra}. Install it with: {advice}", name=module)


def _list_requirements(extra: str) -> list[str]:
    try:
        requirements = metadata.requires("intentgym") or []
    except metadata.PackageNotFoundError:
        return []
    pattern = re.compile(rf"""(.+?)\s*;\s*extra == ['"]{extra}['"]""")
    return [match[1] for match in map(pattern.fullmatch, requirements) if match]
