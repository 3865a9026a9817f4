"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn


@contextlib.contextmanager
def open_progress_bar(
    description: str, total: int | None = None, show: bool | None = None
) -> Iterator[Callable[..., None]]:
    """Show a progress bar for the duration of a `with` block.

    Args:
        description: The label of the bar.
        total: The number of units of work, or None for an indeterminate bar.
        show: Whether to display the bar. By default, only in a terminal or a notebook.

    Yields:
        A function that takes the number of completed units and, optionally, a new label.
    """
    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=is_interactive,
        redirect_stdout=False,
        disable=not (is_interactive if show is None else show),
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda completed, text=None: bar.update(task, completed=completed, description=text)
