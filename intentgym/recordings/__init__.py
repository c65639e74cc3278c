"""People's logs: read them, infer their goals, and fit a user model to them."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from intentgym.recordings.fitting import fit
    from intentgym.recordings.inference import infer
    from intentgym.recordings.reading import read_recording as read

__all__ = ["fit", "infer", "read"]
_LAZY_EXPORTS = {"fit": "fitting:fit", "infer": "inference:infer", "read": "reading:read_recording"}


def __getattr__(name: str) -> object:
    """Import each export on first use, so that `parsing.table_sources` can be imported without JAX."""
    if name in _LAZY_EXPORTS:
        return pkgutil.resolve_name(f"{__name__}.{_LAZY_EXPORTS[name]}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
