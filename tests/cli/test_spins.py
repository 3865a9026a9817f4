from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxent
from tests.models.spins.enumeration import generate_spins, generate_symbols


def test_fasta_gives_saved_model_and_report(run_cli):
    sequences = ["".join(row) for row in np.array(list("-AC"))[generate_symbols()]]
    Path("family.fasta").write_text("".join(f">name\n{sequence}\n" for sequence in sequences))
    options = "--alphabet=-AC --identity 0 --save model.npz -o pairs.csv --plot-moments moments.svg"
    result = run_cli("spins", "family.fasta", *options.split(), "--json").json
    assert (result["status"], result["alphabet"]) == ("converged", ["-", "A", "C"])
    assert result["pearson"] > 0.98
    assert pd.read_csv("pairs.csv").iloc[0, :2].tolist() == [1, 4]
    assert_allclose(jaxent.load("model.npz").params, jaxent.fit_potts(sequences).params)
    assert Path("moments.svg").exists()


def test_binary_table_gives_ising_model(run_cli):
    spins = generate_spins()
    rows, counts = np.unique((spins + 1) // 2, axis=0, return_counts=True)
    frame = pd.DataFrame(rows, columns=["=a", *"bcdefghi"]).assign(n=counts, id=range(len(rows)))
    frame.to_csv("spikes.csv", sep=";", index=False)
    command = "spins spikes.csv --weights N --ignore id"
    result = run_cli(*command.split(), "-o", "pairs.csv", "--json").json
    assert_allclose(result["fields"], jaxent.ising(spins).fields, atol=1e-8)
    assert "'=a" in Path("pairs.csv").read_text()
    assert "r hat" in run_cli(*command.split(), "--method", "sampled").stdout
    failed = run_cli(*command.split(), "--method", "sampled", "--max-steps", 1, "--save", "model")
    assert failed.exit_code == 4
    assert "--max-steps" in failed.stderr
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n0,1\n1,NA\n1,0\n", "", "line 3, column 'b': 'NA' is not a number"),
        ("a,b\ny,n\nY,y\ny,n\n", "", "line 3, column 'a': 'Y' differs only in letter case"),
        ("id,a,b\n" + "".join(f"{i},0,1\n" for i in range(12)), "", "--ignore"),
        (">first\nACGU\n", "", "suffix .fasta"),
        ("a,b\n0,1\n", "--identity 0.9", "--identity applies only to a FASTA file"),
        ("a,b\n0,1\n", "--save data.csv", "would overwrite the input"),
        ("a,b\n0,1\n", "--plot-moments moments.txt", "must end in .png"),
    ],
)
def test_invalid_input_names_cause(run_cli, text, options, message):
    Path("data.csv").write_text(text)
    result = run_cli("spins", "data.csv", *options.split())
    assert result.exit_code == 2
    assert message in result.stderr
