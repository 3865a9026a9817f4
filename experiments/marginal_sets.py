"""Categorical data sets, each with a list of two-way marginals, and the errors of their fits."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import entropy

import jaxent

MAX_CELLS = 60_000

Pair = tuple[str, str]
Marginals = Mapping[Pair, np.ndarray]


class DataSet(NamedTuple):
    """Rows of level indices, the number of levels of each column, and the pairs to measure."""

    rows: pd.DataFrame
    sizes: dict[str, int]
    pairs: list[Pair]

    def count_pair(self, pair: Pair) -> np.ndarray:
        first, second = (self.sizes[name] for name in pair)
        cells = self.rows[pair[0]].to_numpy(int) * second + self.rows[pair[1]].to_numpy(int)
        return np.bincount(cells, minlength=first * second).reshape(first, second).astype(float)

    def measure_marginals(self, noise: float = 0, seed: int = 0) -> Marginals:
        """Count each pair, and add Gaussian noise with this standard deviation."""
        rng = np.random.default_rng(seed)
        return {pair: rng.normal(self.count_pair(pair), noise) for pair in self.pairs}


def compute_variations(probs: Marginals, counts: Marginals) -> list[float]:
    """Compute the total variation of each of `probs` from the normalised `counts`."""
    return [np.abs(probs[pair] - c / c.sum()).sum() / 2 for pair, c in counts.items()]


def load_adult(directory: Path) -> DataSet:
    """Load UCI Adult (Becker and Kohavi), with the bins and the 24 pairs of mbi's benchmark."""
    sizes = json.loads((directory / "marginals/adult-domain.json").read_text())
    pairs = json.loads((directory / "marginals/adult_reference.json").read_text())["pairs"]
    return DataSet(pd.read_csv(directory / "marginals/adult.csv"), sizes, list(map(tuple, pairs)))


def load_lalonde(directory: Path) -> DataSet:
    """Load the job-training data of LaLonde, and Dehejia and Wahba."""
    return _encode_frame(pd.read_csv(directory / "survey/lalonde.csv.gz"))


def load_schools(directory: Path) -> DataSet:
    """Load the California Department of Education's school performance data."""
    frame = pd.read_csv(directory / "survey/apipop.csv")
    return _encode_frame(frame.drop(columns=["snum", "dnum"]).dropna())


def load_sloths(directory: Path) -> DataSet:
    """Load the *Bradypus* sites of Phillips, Anderson and Schapire."""
    return _encode_frame(pd.read_csv(directory / "species/bradypus.csv"))


def load_votes(directory: Path) -> DataSet:
    """Load the 1984 votes of the US House of Representatives. An absence is a third level."""
    return _encode_frame(pd.read_csv(directory / "ising/house_votes_84.csv").fillna(-1))


def generate_data_set(row_count: int = 2000, attribute_count: int = 4) -> DataSet:
    """Generate correlated attributes of four levels."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, attribute_count))
    return _encode_frame(pd.DataFrame(values).add_prefix("x"), bin_count=4)


def _encode_frame(frame: pd.DataFrame, bin_count: int = 12) -> DataSet:
    """Bin the columns, and select the most dependent affordable pairs, 1.5 for each attribute."""
    columns = {
        name: pd.factorize(c)[0]
        if c.nunique() <= 2 * bin_count
        else pd.cut(c, bin_count, labels=False)
        for name, c in frame.items()
    }
    rows = pd.DataFrame(columns)
    data = DataSet(rows, {name: int(column.max()) + 1 for name, column in rows.items()}, [])

    def compute_information(pair: Pair) -> float:
        counts = data.count_pair(pair)
        return entropy(counts.sum(0)) + entropy(counts.sum(1)) - entropy(counts.ravel())

    for pair in sorted(itertools.combinations(rows, 2), key=compute_information, reverse=True):
        is_needed = len(data.pairs) < 3 * len(data.sizes) // 2
        if (
            is_needed
            and jaxent.measure_tree([*data.pairs, pair], data.sizes).cell_count < MAX_CELLS
        ):
            data.pairs.append(pair)
    return data
