"""Compare iterative scaling with gradient methods, on a classifier and on three distributions."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import optax
import pandas as pd
from common import DATA_DIRECTORY, parse_options, save_results
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn.feature_extraction import DictVectorizer

import jaxent

DATA_INSTRUCTIONS = f"""\
Put these files under {DATA_DIRECTORY}, or set JAXENT_SHARED to its parent directory.
  classify/ppattach_training.tsv.gz and classify/ppattach_test.tsv.gz  the data of Ratnaparkhi,
    Reynar and Roukos (1994), with tabs and the header: sentence, v, n1, p, n2, label
  species/bradypus.csv  `bradypus` in the R package maxnet (Phillips, Anderson and Schapire, 2006)
  survey/lalonde.csv.gz  LaLonde's data as Dehejia and Wahba (1999) give it, with a `sample` column
"""
TOL = 1e-8
ATTACHMENT_STEPS, ATTACHMENT_EPOCHS, BATCH_SIZE = 500, 50, 256
WORD_COLUMNS = ["v", "n1", "p", "n2"]
GAP_THRESHOLDS = (1e-3, 1e-6)
# A solver has reached the optimum's test accuracy once it stays within this distance of it.
ACCURACY_MARGIN = 0.005
DISTRIBUTION_STEPS, DISTRIBUTION_STEP_SIZES = 20_000, np.logspace(-10, 2, 25)


def load_attachment(split: str, quick: bool) -> pd.DataFrame:
    """Return the words and the label of each prepositional phrase, or synthetic ones."""
    if not quick:
        path = DATA_DIRECTORY / f"classify/ppattach_{split}.tsv.gz"
        return pd.read_csv(path, sep="\t", quoting=3, na_filter=False, dtype=str)
    rng = np.random.default_rng(list(split.encode()))
    words = rng.zipf(1.5, (600, len(WORD_COLUMNS))) % 20
    is_verb = np.sin(words).sum(axis=1) > 2 + rng.logistic(size=len(words))
    frame = pd.DataFrame(words.astype(str), columns=WORD_COLUMNS)
    return frame.assign(label=np.where(is_verb, "V", "N"))


def compare_on_attachment(problem: jaxent.Problem, quick: bool) -> list[jaxent.Comparison]:
    """Run the full-batch solvers, and then the mini-batch ones. Each step size is tuned."""
    adam, sgd = jaxent.Optax(optax.adam), jaxent.Optax(optax.sgd)
    full_batch: dict[str, jaxent.Solver | str] = {"GIS": "gis"}
    mini_batch = {"mini-batch SGD": jaxent.MiniBatch(sgd, BATCH_SIZE)}
    if not quick:
        full_batch |= {
            "IIS": "iis",
            "Anderson on GIS": "anderson",
            "Anderson on IIS": jaxent.Anderson(jaxent.IIS()),
            "SQUAREM on GIS": "squarem",
            "SQUAREM on IIS": jaxent.SQUAREM(jaxent.IIS()),
            "L-BFGS": "lbfgs",
            "Newton-CG": "newton-cg",
            "SGD": "sgd",
            "momentum": "momentum",
            "Adam": "adam",
        }
        mini_batch |= {
            "mini-batch Adam": jaxent.MiniBatch(adam, BATCH_SIZE),
            "mini-batch SVRG": jaxent.MiniBatch(sgd, BATCH_SIZE, variance_reduction=True),
        }
    options = {"tol": TOL, "predict_rates": False, "record_params": True}
    return [
        jaxent.compare(problem, solvers=solvers, max_steps=max_steps, **options)
        for solvers, max_steps in ((full_batch, ATTACHMENT_STEPS), (mini_batch, ATTACHMENT_EPOCHS))
    ]


def describe_curve(curve: pd.DataFrame, optimal_accuracy: float) -> dict[str, float]:
    """Return the passes and the time from which each bound holds, and the last test accuracy."""
    conditions = {f"gap_{gap:.0e}": curve.objective_gap <= gap for gap in GAP_THRESHOLDS}
    conditions["accuracy"] = curve.test_accuracy >= optimal_accuracy - ACCURACY_MARGIN
    summary = {"test_accuracy": curve.test_accuracy.iloc[-1]}
    for name, is_reached in conditions.items():
        later_rows = curve[is_reached[::-1].cummin()[::-1]]
        summary |= {f"{cost}_to_{name}": later_rows[cost].min() for cost in ("passes", "time")}
    return summary


def plot_curves(curves: dict[str, pd.DataFrame], optimal_accuracy: float) -> Figure:
    """Plot the objective gap and the test accuracy against time and against passes."""
    figure = Figure(figsize=(11, 8), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col", sharey="row")
    for row, metric in zip(panels, ("objective_gap", "test_accuracy"), strict=True):
        for axes, cost in zip(row, ("time", "passes"), strict=True):
            for index, (label, curve) in enumerate(curves.items()):
                style = {"linewidth": 3.6 - 0.2 * index, "linestyle": "--" if index >= 10 else "-"}
                axes.semilogx(curve[cost][1:], curve[metric][1:], label=label, **style)
            axes.set(xlabel=cost.replace("time", "time (s)"), ylabel=metric.replace("_", " "))
    panels[0, 0].set(yscale="log", ylim=(1e-10, 1))
    panels[1, 0].set(ylim=(optimal_accuracy - 0.08, optimal_accuracy + 0.015))
    figure.legend(handles=panels[0, 0].lines, loc="outside lower center", ncols=5, frameon=False)
    return figure


def run_attachment(output_directory: Path, quick: bool = False) -> None:
    """Fit a classifier with one feature for each word in each position, and `C=1`."""
    training, test = (load_attachment(split, quick) for split in ("training", "test"))
    vectorizer, classifier = DictVectorizer(), jaxent.MaxEntClassifier(fit_intercept=False)
    matrix = vectorizer.fit_transform(training[WORD_COLUMNS].to_dict("records"))
    test_matrix = vectorizer.transform(test[WORD_COLUMNS].to_dict("records"))
    problem = classifier.problem(matrix, training.label == "V")

    def compute_accuracy(params: np.ndarray) -> np.ndarray:
        return ((params @ test_matrix.T > 0) == (test.label == "V").to_numpy()).mean(axis=-1)

    optimal_accuracy = float(compute_accuracy(jaxent.solve(problem).params))
    comparisons = compare_on_attachment(problem, quick)
    fields = ("steps", "passes", "time", "residual", "objective_gap")
    curves = {
        label: pd.DataFrame({field: getattr(path, field) for field in fields}).assign(
            test_accuracy=compute_accuracy(path.params)
        )
        for comparison in comparisons
        for label, path in comparison.traces.items()
    }
    summaries = {label: describe_curve(curve, optimal_accuracy) for label, curve in curves.items()}
    table = pd.concat([comparison.table for comparison in comparisons])
    table = table.drop(columns=["coordinates", "compile_time", "predicted_rate", "observed_rate"])
    table = table.join(pd.DataFrame(summaries).T).reset_index()
    all_curves = pd.concat(curves, names=["solver", "row"]).droplevel("row")
    all_curves.to_csv(output_directory / "scaling_against_gradients_attachment_curves.csv")
    print(f"The optimum has a test accuracy of {optimal_accuracy:.4f}.")
    figure = plot_curves(curves, optimal_accuracy)
    save_results(output_directory / "scaling_against_gradients_attachment", table, figure)


def load_distributions(quick: bool) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the name, features and targets of each problem."""
    rng = np.random.default_rng(0)
    features = rng.random((500, 10))
    yield "synthetic", features, softmax(features @ rng.normal(size=10)) @ features
    if quick:
        return
    sites = pd.read_csv(DATA_DIRECTORY / "species/bradypus.csv")
    climate = sites.drop(columns=["presence", "ecoreg"]).to_numpy()
    yield "Bradypus", climate, climate[sites.presence == 1].mean(axis=0)
    people = pd.read_csv(DATA_DIRECTORY / "survey/lalonde.csv.gz").set_index("sample")
    people = people.drop(columns=["treat", "re78"])
    yield "LaLonde", people.loc["psid"].to_numpy(), people.loc["nsw_treated"].mean().to_numpy()


def run_distributions(output_directory: Path, quick: bool = False) -> None:
    """Fit each distribution to `TOL`, on raw and on whitened features."""
    solvers = {"GIS": jaxent.GIS(), "Newton": jaxent.Newton(), "SGD": jaxent.Optax(optax.sgd)}
    coordinates: dict[str, Callable[[jaxent.Solver], jaxent.Solver]] = {"raw": lambda s: s}
    if not quick:
        coordinates["whitened"] = jaxent.Whitened
        solvers |= {
            "IIS": jaxent.IIS(),
            "Anderson": jaxent.Anderson(jaxent.GIS()),
            "SQUAREM": jaxent.SQUAREM(jaxent.GIS()),
            "L-BFGS": jaxent.LBFGS(),
            "Adam": jaxent.Optax(optax.adam),
        }
    options = {"tol": TOL, "max_steps": DISTRIBUTION_STEPS, "tune": DISTRIBUTION_STEP_SIZES}
    tables = []
    for name, features, targets in load_distributions(quick):
        for label, wrap in coordinates.items():
            wrapped_solvers = {key: wrap(solver) for key, solver in solvers.items()}
            comparison = jaxent.compare(features, targets, solvers=wrapped_solvers, **options)
            tables.append(comparison.table.reset_index().assign(problem=name, coordinates=label))
    table = pd.concat(tables).drop(columns="compile_time")

    figure = Figure(figsize=(9, 2.8 * table.problem.nunique()), layout="constrained")
    panels = figure.subplots(table.problem.nunique(), 2, squeeze=False)
    for (name, problem_rows), axes_pair in zip(
        table.groupby("problem", sort=False), panels, strict=True
    ):
        for axes, metric in zip(axes_pair, ("passes", "warm_time"), strict=True):
            costs = problem_rows.assign(cost=problem_rows[metric].where(problem_rows.converged))
            costs.pivot(index="solver", columns="coordinates", values="cost").plot.barh(
                ax=axes, logx=True
            )
            axes.set(title=name, xlabel=f"{metric}; no bar if unconverged", ylabel="")
    save_results(output_directory / "scaling_against_gradients", table, figure)


def main() -> None:
    options = parse_options(__doc__, DATA_INSTRUCTIONS)
    directories = (DATA_DIRECTORY / name for name in ("classify", "species", "survey"))
    if not (options.quick or all(map(Path.exists, directories))):
        raise SystemExit(DATA_INSTRUCTIONS)
    run_attachment(options.out, options.quick)
    run_distributions(options.out, options.quick)


if __name__ == "__main__":
    main()
