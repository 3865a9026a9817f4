"""Compare the default fit to noisy marginals with least squares, by its error on the true ones."""

from typing import Any

import marginal_sets
import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, parse_options, save_results
from matplotlib.figure import Figure

import jaxent

SOURCES = """Data:
  marginals/adult*          UCI Adult (Becker and Kohavi), as binned in Ryan McKenna's mbi
  survey/lalonde.csv.gz     LaLonde (1986), and Dehejia and Wahba (1999)
  survey/apipop.csv         California Department of Education, from the R package survey
  species/bradypus.csv      Phillips, Anderson and Schapire (2006), from the R package maxnet
  ising/house_votes_84.csv  UCI Congressional Voting Records (Schlimmer)"""
ESTIMATORS: dict[str, dict[str, Any]] = {
    "default": {},
    "least squares": {"smoothing": 0.02, "prior": "uniform"},
}
LOADERS = {
    "Adult": marginal_sets.load_adult,
    "LaLonde": marginal_sets.load_lalonde,
    "schools": marginal_sets.load_schools,
    "sloths": marginal_sets.load_sloths,
    "votes": marginal_sets.load_votes,
}


def measure_errors(data: marginal_sets.DataSet, noise: float, seed_count: int) -> dict[str, float]:
    """Return each estimator's total variation from the true marginals, averaged over the seeds."""
    truth, errors = data.measure_marginals(), dict.fromkeys(ESTIMATORS, 0.0)
    for seed in range(seed_count):
        marginals = data.measure_marginals(noise, seed)
        for name, options in ESTIMATORS.items():
            model = jaxent.fit_marginals(marginals, noise=noise, **options)
            probs = {pair: model.compute_marginal(pair) for pair in data.pairs}
            errors[name] += np.mean(marginal_sets.compute_variations(probs, truth)) / seed_count
    return errors


def main() -> None:
    options = parse_options(__doc__, SOURCES)
    if options.quick:
        data_sets, seed_count = {"synthetic": marginal_sets.generate_data_set()}, 1
    else:
        data_sets, seed_count = {name: load(DATA_DIRECTORY) for name, load in LOADERS.items()}, 3
    table = pd.DataFrame(
        {"data": name, "noise": noise, **measure_errors(data, noise, seed_count)}
        for name, data in data_sets.items()
        for noise in (1, 10, 100)
    )
    table["ratio"] = table["default"] / table["least squares"]
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, rows in table.groupby("data"):
        axes.plot(rows.noise, rows.ratio, marker="o", label=name)
    axes.set(xscale="log", xlabel="noise", ylabel="the default's error over that of least squares")
    axes.legend()
    save_results(options.out / "noisy_marginals", table, figure)


if __name__ == "__main__":
    main()
