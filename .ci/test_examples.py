"""Runs every example in the README and the manual, and every experiment in quick mode."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import shared

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXPERIMENTS = [
    path for path in sorted(ROOT.glob("experiments/*.py")) if "__main__" in path.read_text()
]


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


COMMANDS = [
    line
    for page in PAGES
    for line in "\n".join(read_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    if re.match(r"(collector \| )?jaxent ", line)
]
REAL_FILES = {
    "abilene.npz": "traffic/abilene.npz",
    "admissions.csv": "tables/ucb_admissions.csv",
    "apiclus1.csv": "survey/apiclus1.csv",
    "apipop_margins.csv": "survey/apipop_margins.csv",
    "bradypus.csv": "species/bradypus.csv",
}


def build_example_files():
    cells = "".join(f"{i // 4},{i // 2 % 2},{i % 2},{3 + i * i % 7}\n" for i in range(8))
    return {
        "states.csv": "energy,spin,degeneracy\n0,0,1\n1,1,2\n1,-1,2\n2,0,1\n3,1,1\n",
        "targets.csv": "feature,target\nenergy,1.2\nspin,0\n",
        "table.csv": f"A,B,C,count\n{cells}",
        "seed.csv": "region,age,count\nn,young,1\nn,old,2\ns,young,3\ns,old,4\n",
        "regions.csv": "region,total\nn,40\ns,60\n",
        "ages.csv": "age,total\nyoung,50\nold,50\n",
        "age_sex.csv": "age,sex,count\nyoung,f,30\nyoung,m,20\nold,f,10\nold,m,40\n",
        "sex_job.csv": "sex,job,count\nf,yes,30\nf,no,10\nm,yes,15\nm,no,45\n",
        "links.csv": "source,target,capacity\na,b,10\nb,c,10\n",
        "counts.csv": "time,a->b,b->c\n0,10,20\n300,12,25\n",
        "netflow.csv": "time,a->c\n300,4\n",
        "past.csv": "time,a->b,a->c\n-900,6,3\n-300,7,\n",
        "polls.csv": "time,a->b,b->c\n0,100,200\n300,3100,6200\n600,6500,9000\n",
        "spikes.csv": "a,b,c\n0,0,1\n1,0,0\n1,1,0\n0,1,1\n0,0,0\n1,1,1\n",
        "family.fasta": ">a\nACGU\n>b\nAGCU\n>c\nUCGA\n>d\n-GCA\n",
        "intervals.jsonl": '{"interval": 0, "counts": {"a->b": 12.5, "b->c": 20}}\n',
    }


def run_command(*command, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "JAX_COMPILATION_CACHE_DIR": str(ROOT / ".jax_cache")}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True)
    assert process.returncode == 0, (process.stdout + process.stderr).decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python(page, tmp_path):
    """A page's Python runs as one script, in an empty directory."""
    (tmp_path / "example.py").write_text("\n".join(read_code_blocks(page, "python")))
    run_command(sys.executable, "example.py", directory=tmp_path)
    for name in re.findall(r"\]\(figures/(.+?)\)", page.read_text()):
        assert (tmp_path / name).exists(), f"no example on the page writes {name}"
        if os.environ.get("JAXENT_UPDATE_FIGURES"):
            shutil.copy(tmp_path / name, ROOT / "docs/figures" / name)


@pytest.mark.parametrize("command", COMMANDS)
def test_command(command, tmp_path):
    """Each `jaxent` command runs on its own copy of the example files."""
    for name, text in build_example_files().items():
        (tmp_path / name).write_text(text)
    for name, relative_path in REAL_FILES.items():
        if name in command:
            shutil.copy(shared.get_path(f"data/{relative_path}"), tmp_path / name)
    run_command(
        "bash", "-c", command.replace("collector |", "cat intervals.jsonl |"), directory=tmp_path
    )


@pytest.mark.parametrize("script", EXPERIMENTS, ids=lambda script: script.name)
def test_experiment(script, tmp_path):
    run_command(sys.executable, script, "--quick", "--out", tmp_path, directory=tmp_path)
    assert list(tmp_path.glob("*.csv"))


def test_benchmarks(tmp_path):
    run_command(
        sys.executable, "-m", "experiments.benchmarks", "--quick", "--out", tmp_path, directory=ROOT
    )
    assert (tmp_path / "benchmarks.png").exists()
