"""The command line. Each command has a module that parses its input and prints its result.

Commands import JAX, NumPy and pandas inside their bodies, so that `--help` starts quickly.
"""

from collections.abc import Sequence

from jaxent.cli.app import run_command
from jaxent.cli.cache import configure_compilation_cache


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `jaxent` with `arguments`, by default `sys.argv[1:]`, and return its exit code."""
    configure_compilation_cache()
    return run_command(arguments)
