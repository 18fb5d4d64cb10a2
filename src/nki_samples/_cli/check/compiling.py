"""One row of `check --compile-only`."""

import os
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from nki_samples._cli.case import Case
from nki_samples._runtime.compiler import compile_launch
from nki_samples._runtime.launch import redirected


def verdict(case: Case) -> str:
    """Either "ok", or the error of the first launch to fail, with what the compiler printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            with _diverted(sys.stdout, log), _diverted(sys.stderr, log), redirected(compile_launch):
                case.call(*case.inputs())
        except Exception as error:  # one kernel that fails should not hide the others
            log.seek(0)
            first, _, rest = f"{type(error).__name__}: {error}".partition("\n")
            details = textwrap.indent(f"{rest}\n{log.read()}".strip(), "    ")
            return f"FAILED: {first}\n{details}".rstrip()
    return "ok"


@contextmanager
def _diverted(stream: IO[str], log: IO[str]) -> Iterator[None]:
    """By its descriptor, since the compiler is another process."""
    stream.flush()
    original = os.dup(stream.fileno())
    os.dup2(log.fileno(), stream.fileno())
    try:
        yield
    finally:
        stream.flush()
        os.dup2(original, stream.fileno())
        os.close(original)
