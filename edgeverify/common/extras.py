"""Checks for optional dependencies, run before the long operations that need them."""

import shlex
import sys
from importlib.util import find_spec

from edgeverify.common.errors import EdgeVerifyError


def require_extra(extra: str, library: str, purpose: str) -> None:
    """Raise EdgeVerifyError unless `library` is installed. The message names `purpose` and the pip `extra`."""
    if find_spec(library) is None:
        raise EdgeVerifyError(f"{purpose} needs {library}: {format_install_advice(extra)}.")


def format_install_advice(extra: str) -> str:
    """Return the command that adds `extra` to this installation, whether it came from a clone, a wheel or a git URL."""
    # The package is already installed for this interpreter, so pip fetches only the extra's dependencies.
    return f"run `{shlex.quote(sys.executable)} -m pip install 'edgeverify[{extra}]'`"
