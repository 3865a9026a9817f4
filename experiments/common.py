"""Command-line options, the data directory and result output for all experiments."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DATA_DIRECTORY = Path(os.environ.get("JAXENT_SHARED", Path(__file__).parents[2] / "shared"), "data")


def parse_options(description: str | None, epilog: str | None = None) -> argparse.Namespace:
    """Parse `--quick` and `--out`, and create the output directory."""
    parser = argparse.ArgumentParser(
        description=description, epilog=epilog, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a small run that needs no data")
    parser.add_argument("--out", type=Path, default=Path("results"), help="output directory")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def save_results(stem: Path, table: "pd.DataFrame", figure: "Figure") -> None:
    """Write `table` to `stem.csv` and `figure` to `stem.png`, and print the table."""
    table.to_csv(stem.with_suffix(".csv"), index=False)
    figure.savefig(stem.with_suffix(".png"), dpi=120)
    print(table.to_string(index=False, float_format="{:.4g}".format))
