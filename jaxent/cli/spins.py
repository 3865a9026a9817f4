"""The `jaxent spins` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from jaxent.cli import options
from jaxent.cli.option_groups import PenaltyOptions, ReaderOptions, expand_option_groups
from jaxent.cli.outputs import check_outputs, write_output, write_plot
from jaxent.cli.parsing import split_names
from jaxent.cli.printing import (
    Columns,
    print_json,
    print_note,
    print_summary,
    print_table,
    to_records,
)

if TYPE_CHECKING:
    import numpy as np

    from jaxent.files import Table

_PRINTED_PAIRS = 20
# With at least this many rows, a column that has no repeated value is an identifier.
_MIN_IDENTIFIER_ROWS = 10


class _Input(NamedTuple):
    """The rows of a file, their weights, and whether they are spins."""

    rows: Any
    weights: "np.ndarray | None"
    is_binary: bool


def _make_fasta_option(help_text: str, **settings: Any) -> Any:
    return Option(help=help_text, rich_help_panel="FASTA files", **settings)


@expand_option_groups
def run_spins(
    file: Annotated[
        Path,
        Argument(help="A FASTA alignment, or a table with a row for each observation."),
    ],
    penalties: PenaltyOptions,
    reader: ReaderOptions,
    method: Annotated[
        str, Option(help="auto, sampled, pseudolikelihood, or exact for up to 24 spins.")
    ] = "auto",
    weights: Annotated[
        str | None, Option(help="The table's column of row weights or counts.", metavar="COLUMN")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(help="The table's columns that are not sites.", metavar="A,B")
    ] = None,
    identity: Annotated[
        float | None,
        _make_fasta_option(
            "Sequences that agree at more than this fraction of the sites share one weight. "
            "It is 0.8 by default, and 0 gives equal weights."
        ),
    ] = None,
    alphabet: Annotated[
        str | None, _make_fasta_option("protein, rna, dna, or the symbols. Detected by default.")
    ] = None,
    unknown: Annotated[
        str | None, _make_fasta_option("For a symbol outside the alphabet: error, gap or drop.")
    ] = None,
    pseudocount: Annotated[
        float | None, Option(help="The fraction of the symbols to treat as uniformly random.")
    ] = None,
    sample_size: Annotated[
        float | None, Option(help="The number of independent rows, which sets the sampling error.")
    ] = None,
    seed: Annotated[int, Option(help="The seed of the chains.")] = 0,
    tol: Annotated[
        float | None, Option(help="The tolerance. A sampled fit's is 1 standard error by default.")
    ] = None,
    max_steps: options.MaxSteps = None,
    checkpoint: Annotated[
        Path | None, Option(help="Save a sampled fit's state in this file, and resume from it.")
    ] = None,
    save: Annotated[
        Path | None, Option(help="Save the model to this file, for jaxent.load.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write the pairs of sites to this .csv, .tsv or .xlsx file."),
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Plot the couplings or contact scores to this image file.")
    ] = None,
    plot_moments: Annotated[
        Path | None, Option(help="Plot the model's moments against the data's to this image file.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Fit an Ising model to a table of 0 and 1 or of -1 and 1, or else a Potts model.

    Examples:

    * `jaxent spins spikes.csv --save model.npz -o couplings.csv`
    * `jaxent spins family.fasta --save model.npz --plot contacts.png`
    """
    import jaxent
    from jaxent.files.fasta import FASTA_SUFFIXES
    from jaxent.files.grids import get_format_suffix
    from jaxent.files.writing import require_table_suffix

    check_outputs([save, checkpoint, output, plot_moments], [file], plot)
    check_outputs([], [], plot_moments)
    if output is not None:
        require_table_suffix(output)
    if get_format_suffix(file) in FASTA_SUFFIXES:
        _reject_options("a table", weights=weights, ignore=ignore or None)
        data = _read_alignment(file, alphabet, unknown, identity, reader)
    else:
        _reject_options("a FASTA file", identity=identity, alphabet=alphabet, unknown=unknown)
        data = _read_observations(reader.read_table(file, weights), weights, split_names(ignore))

    fit_model: Any = jaxent.ising if data.is_binary else jaxent.fit_potts
    model = fit_model(
        data.rows,
        penalties.build_penalty(),
        weights=data.weights,
        method=method,
        seed=seed,
        pseudocount=pseudocount,
        sample_size=sample_size,
        tol=tol,
        max_steps=max_steps,
        checkpoint=checkpoint,
    )
    if save is not None:
        jaxent.save(model, save)
        print_note(f"Wrote {save}.")
    pairs = _list_pairs(model, data.is_binary)
    write_output(output, pairs)
    write_plot(plot, "couplings", model)
    comparison = getattr(model, "comparison", None)
    if plot_moments is not None:
        plotted = comparison or jaxent.compare_moments(model, data.rows, data.weights, seed=seed)
        write_plot(plot_moments, "moments", plotted)

    summary: dict[str, object] = {
        "model": "Ising" if data.is_binary else "Potts",
        "rows": len(data.rows),
        "sites": len(model.fields),
    }
    if not data.is_binary:
        summary["alphabet"] = list(model.alphabet) if json else " ".join(map(str, model.alphabet))
    summary |= {name: getattr(model, name) for name in ("status", "steps", "residual")}
    if comparison is not None:
        summary |= {n: getattr(comparison, n) for n in ("noise", "r_hat", "pearson", "slope")}
    if json:
        print_json({**summary, "fields": model.fields, "pairs": to_records(pairs)})
        return
    print_summary(summary)
    print_table(pairs, "The strongest pairs", _PRINTED_PAIRS)


def _reject_options(file_kind: str, **values: object) -> None:
    """Raise `ValueError` if any of these options, which apply only to `file_kind`, is set."""
    for name, value in values.items():
        if value is not None:
            raise ValueError(f"{options.format_option(name)} applies only to {file_kind}.")


def _read_alignment(
    path: Path,
    alphabet: str | None,
    unknown: str | None,
    identity: float | None,
    reader: ReaderOptions,
) -> _Input:
    import jaxent

    alignment = jaxent.files.read_fasta(
        path, alphabet=alphabet, unknown=unknown or "error", encoding=reader.encoding
    )
    if alignment.dropped_names:
        print_note(
            f"{path}: dropped {len(alignment.dropped_names):,} sequences with unknown symbols."
        )
    if identity == 0:
        return _Input(alignment, None, False)
    return _Input(alignment, jaxent.compute_sequence_weights(alignment, identity or 0.8), False)


def _read_observations(table: "Table", weight_name: str | None, ignored_names: list[str]) -> _Input:
    """Read each remaining column as a site. Rows are labelled by their line numbers."""
    import pandas as pd

    from jaxent.cli.states import read_masses

    if table.columns[0].startswith(">"):
        raise ValueError(f"{table.path} looks like a FASTA file. Give it the suffix .fasta.")
    excluded = {table.find(name) for name in (weight_name, *ignored_names) if name}
    names = [name for name in table.columns if name not in excluded]
    frame = pd.DataFrame({name: _read_site(table, name) for name in names}, table.lines)
    weights = None if weight_name is None else read_masses(table, weight_name)
    if frame.isin([0, 1]).all(axis=None) or frame.isin([-1, 1]).all(axis=None):
        return _Input(2 * (frame > 0).astype("int8") - 1, weights, True)
    return _Input(frame, weights, False)


def _read_site(table: "Table", name: str) -> "np.ndarray":
    """Parse a column as integers if most of its cells are numbers, and otherwise as labels."""
    import numpy as np

    from jaxent.files.numbers import is_number

    values = table.labels(name)
    labels, inverse, counts = np.unique(values.astype(str), return_inverse=True, return_counts=True)
    if len(labels) == len(values) >= _MIN_IDENTIFIER_ROWS:
        raise ValueError(
            f"{table.path}: column {name!r} has a different value in every row, so it is not a "
            "site. List it in --ignore."
        )
    if 2 * counts[list(map(is_number, labels))].sum() > len(values):
        return np.array(table.integers(name))
    # The most frequent spelling of each label is assumed to be the intended one.
    spellings = {labels[i].casefold(): labels[i] for i in counts.argsort(kind="stable")}
    is_usual = np.array([spellings[label.casefold()] == label for label in labels])
    table.require(name, is_usual[inverse], "differs only in letter case from another symbol")
    return values


def _list_pairs(model: Any, is_binary: bool) -> Columns:
    """List all pairs of sites, the strongest first. Sites without names are numbered from 1."""
    import numpy as np

    matrix = np.asarray(model.couplings if is_binary else model.compute_contact_scores())
    first, second = np.triu_indices(len(matrix), 1)
    values = matrix[first, second]
    order = np.argsort(-abs(values) if is_binary else -values, kind="stable")
    names = np.array(model.names or range(1, len(matrix) + 1), object)
    return {
        "first": names[first[order]],
        "second": names[second[order]],
        "coupling" if is_binary else "score": values[order],
    }
