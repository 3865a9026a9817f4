"""Groups of options that commands share, each declared once as the fields of a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.models import OptionInfo

from jaxent.cli.printing import print_note

if TYPE_CHECKING:
    from jaxent import Penalty
    from jaxent.files import Table

_MAX_REPORTED_LINES = 10


def _make_reader_option(help_text: str) -> OptionInfo:
    return Option(help=help_text, rich_help_panel="Input tables")


def _make_model_option(help_text: str, metavar: str) -> OptionInfo:
    return Option(help=help_text, metavar=metavar, rich_help_panel="Model")


@dataclasses.dataclass(frozen=True)
class ReaderOptions:
    """The options that describe the format of the input tables."""

    sheet: Annotated[
        str | None, _make_reader_option("The sheet to read from an Excel workbook.")
    ] = None
    separator: Annotated[
        str | None,
        _make_reader_option("The column separator. A comma, semicolon, | or tab is detected."),
    ] = None
    decimal: Annotated[
        str | None, _make_reader_option("The decimal mark, if the numbers are ambiguous.")
    ] = None
    encoding: Annotated[str, _make_reader_option("The encoding of text files, such as cp1252.")] = (
        "utf-8"
    )

    def to_keywords(self) -> dict[str, Any]:
        """Return the options as keyword arguments for the readers in `jaxent.files`."""
        separator = "\t" if self.separator in ("\\t", "tab") else self.separator
        if separator is not None and len(separator) != 1:
            raise ValueError(f"--separator must be one character, not {separator!r}.")
        return dataclasses.asdict(self) | {"separator": separator}

    def read_table(
        self, path: Path, *columns: str | None, use_sheet: bool = True, keep_totals: bool = False
    ) -> "Table":
        """Read a table, and print a note about any total rows that were skipped.

        Args:
            path: The file.
            *columns: Names that the header must contain. None and empty names are ignored.
            use_sheet: Whether `--sheet` applies, as it does to a command's first file only.
            keep_totals: Whether to keep the rows that are sums of other rows.
        """
        from jaxent.files import read_table

        keywords = self.to_keywords()
        if not use_sheet:
            keywords["sheet"] = None
        table = read_table(path, filter(None, columns), keep_totals=keep_totals, **keywords)
        report_total_rows(table.path, table.dropped_lines)
        return table


def report_total_rows(path: str, lines: Sequence[int]) -> None:
    """Print a note that names the `lines` that were skipped as totals, if there are any."""
    if lines:
        line_list = ", ".join(map(str, lines[:_MAX_REPORTED_LINES]))
        line_list += ", …" if len(lines) > _MAX_REPORTED_LINES else ""
        print_note(f"{path}: skipped the totals on line{'s' * (len(lines) > 1)} {line_list}.")


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """The options that define the states, features and targets of a distribution."""

    file: Annotated[
        Path | None,
        Argument(help="A table with one row for each state and one column for each feature."),
    ] = None
    values: Annotated[
        str | None,
        _make_model_option("The values of a single feature, instead of a file.", "1,2,3"),
    ] = None
    target: Annotated[
        list[str] | None,
        _make_model_option(
            "The target mean of a feature. Repeatable. NAME= is optional for a single feature.",
            "NAME=MEAN",
        ),
    ] = None
    targets: Annotated[
        Path | None,
        _make_model_option("A table of target means, with the columns feature and target.", "FILE"),
    ] = None
    counts: Annotated[
        str | None,
        _make_model_option(
            "The number of observations of each state. The observed means become the targets.",
            "COLUMN",
        ),
    ] = None
    features: Annotated[
        list[str] | None,
        _make_model_option(
            "The feature columns, with --counts. By default, all columns with no other role.", "A,B"
        ),
    ] = None
    ignore: Annotated[
        list[str] | None, _make_model_option("Columns to exclude from the features.", "A,B")
    ] = None
    prior: Annotated[
        str | None, _make_model_option("The prior weight of each state.", "COLUMN")
    ] = None
    label: Annotated[str | None, _make_model_option("The name of each state.", "COLUMN")] = None

    @property
    def input_paths(self) -> list[Path | None]:
        """The files that the options name."""
        return [self.file, self.targets]


@dataclasses.dataclass(frozen=True)
class PenaltyOptions:
    """The regularisation options."""

    l1: Annotated[
        float | None, _make_model_option("Add an L1 penalty on the multipliers.", "WEIGHT")
    ] = None
    l2: Annotated[
        float | None, _make_model_option("Add an L2 penalty on the multipliers.", "WEIGHT")
    ] = None

    def build_penalty(self) -> "Penalty | None":
        """Return the sum of the penalties that have a non-zero weight, or None."""
        from jaxent import L1, L2

        weights = ((L1, self.l1), (L2, self.l2))
        terms: list[Penalty] = [penalty_type(weight) for penalty_type, weight in weights if weight]
        return sum(terms[1:], terms[0]) if terms else None


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter of `command` by its fields, which Typer reads as options.

    The returned function collects the fields into dataclass instances, and calls `command`.
    """
    parameters = inspect.signature(command).parameters
    group_fields = {
        name: inspect.signature(parameter.annotation).parameters
        for name, parameter in parameters.items()
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }
    flat_parameters = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for field in group_fields.get(name, {name: parameter}).values()
    ]

    @functools.wraps(command)
    def wrapper(**arguments: object) -> None:
        groups = {
            name: parameters[name].annotation(**{field: arguments.pop(field) for field in fields})
            for name, fields in group_fields.items()
        }
        command(**arguments, **groups)

    wrapper.__signature__ = inspect.Signature(flat_parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {field.name: field.annotation for field in flat_parameters}
    return wrapper
