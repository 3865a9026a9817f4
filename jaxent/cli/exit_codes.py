"""Exit codes, and the reporting of expected errors without a traceback."""

import enum

from jaxent.cli.options import format_option
from jaxent.cli.printing import print_note
from jaxent.errors import ConvergenceError, FitError, InfeasibleError

USER_ERRORS = (ValueError, ConvergenceError, OSError, MemoryError)


class ExitCode(enum.IntEnum):
    """A command's exit code. To fail after printing partial results, raise `typer.Exit(code)`."""

    SUCCESS = 0
    BAD_INPUT = 2
    INFEASIBLE = 3
    NOT_CONVERGED = 4


def report_error(error: Exception) -> ExitCode:
    """Print an instance of `USER_ERRORS` to standard error, and return its exit code."""
    message = error.format_message(format_option) if isinstance(error, FitError) else str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        message = f"the problem does not fit in memory. {message}"
    print_note(f"Error: {message}")
    if isinstance(error, InfeasibleError):
        return ExitCode.INFEASIBLE
    if isinstance(error, ConvergenceError | TimeoutError):
        return ExitCode.NOT_CONVERGED
    return ExitCode.BAD_INPUT
