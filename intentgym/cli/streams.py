"""Standard streams that outlive their reader, so that `intentgym bench | head` still writes its results."""

import io
import sys
from collections.abc import Buffer
from typing import TextIO


class _PipeWriter(io.FileIO):
    """Discards what is written after the reader has closed the pipe."""

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes


def ignore_broken_pipes() -> None:
    """Replace `sys.stdout` and `sys.stderr`, unless they are terminals."""
    sys.stdout, sys.stderr = _wrap_stream(sys.stdout), _wrap_stream(sys.stderr)


def _wrap_stream(stream: TextIO) -> TextIO:
    if stream is None or stream.isatty():  # None if the process was started with the descriptor closed
        return stream
    writer = io.BufferedWriter(_PipeWriter(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(writer, stream.encoding, "backslashreplace", line_buffering=True)
