"""The Typer application, which registers the commands and converts errors to exit codes."""

from collections.abc import Sequence
from typing import Annotated

import typer

import jaxent
from jaxent.cli.compare import run_compare
from jaxent.cli.demo import run_demo
from jaxent.cli.exact import run_exact
from jaxent.cli.exit_codes import USER_ERRORS, ExitCode, report_error
from jaxent.cli.fit import run_fit
from jaxent.cli.ipf import run_ipf
from jaxent.cli.monitor.command import run_monitor
from jaxent.cli.rake import run_rake
from jaxent.cli.rate import run_rate
from jaxent.cli.spins import run_spins
from jaxent.cli.synthesize import run_synthesize

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(run_demo)
app.command("fit")(run_fit)
app.command("rate")(run_rate)
app.command("compare")(run_compare)
app.command("ipf")(run_ipf)
app.command("rake")(run_rake)
app.command("synthesize")(run_synthesize)
app.command("spins")(run_spins)
app.command("exact")(run_exact)
app.command("monitor")(run_monitor)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("jaxent", jaxent.__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Maximum-entropy estimation. Start with `jaxent demo`.

    Exit codes: 0 success, 2 invalid input, 3 infeasible targets, 4 not converged or timed out.
    """


def run_command(arguments: Sequence[str] | None = None) -> int:
    """Run one command in this process, and return its exit code."""
    try:
        typer.main.get_command(app).main(arguments, prog_name="jaxent")
    except SystemExit as system_exit:
        return int(system_exit.code or ExitCode.SUCCESS)
    except USER_ERRORS as error:
        return report_error(error)
    return ExitCode.SUCCESS
