"""JAX's persistent compilation cache, as the commands configure it. Imports no JAX."""

import glob
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import platformdirs

_MAX_SIZE_BYTES = 1 << 30
_READ_ERROR = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


def configure_cache() -> None:
    """Keep compiled programs for the next run. Call this before JAX is imported, which reads the variables."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = platformdirs.user_cache_dir("intentgym")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MAX_SIZE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    _evict_on_read_error(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))


def _evict_on_read_error(cache_directory: Path) -> None:
    """JAX does not write entries atomically, and never overwrites one, so a kill or a full disk corrupts one for good.

    It reports that only as a warning, which names the function and not the entry. Deleting that function's entries
    then lets JAX store the program that it compiles next.
    """
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        read_error = _READ_ERROR.match(str(message))
        # After an OSError, such as a lock timeout, the entry may be intact.
        if read_error and not isinstance(sys.exception(), OSError) and os.access(cache_directory, os.W_OK):
            for path in cache_directory.glob(f"{glob.escape(read_error[1])}-*"):
                path.unlink(missing_ok=True)
        else:
            show_other_warning(message, *arguments, **keywords)

    warnings.filterwarnings("always", _READ_ERROR.pattern)
    warnings.showwarning = show_warning
