import os
import signal
import subprocess
import sys
import threading

import pytest
from flint import fmpz

from jaxent import algebra
from jaxent.algebra.timeout import Deadline

# Factoring this number is a single FLINT call that takes far longer than any test.
LONG_FLINT_CALL = fmpz.factor, fmpz((2**521 - 1) * (2**607 - 1))
THREE_MOMENTS = [[x, x**2, x**3] for x in range(10)]


def assert_process_exited(process_id):
    with pytest.raises(ProcessLookupError):
        os.kill(process_id, 0)


def test_timeout_interrupts_a_flint_call():
    worker_pid = Deadline(60).run(os.getpid)
    assert Deadline(60).run(os.getpid) == worker_pid
    with pytest.raises(algebra.BudgetError, match=r"0\.2 s"):
        Deadline(0.2).run(*LONG_FLINT_CALL)
    assert_process_exited(worker_pid)
    assert Deadline(60).run(abs, -1) == 1


def test_sigint_interrupts_a_flint_call():
    worker_pid = Deadline(60).run(os.getpid)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        Deadline(None).run(*LONG_FLINT_CALL)
    signal.signal(signal.SIGINT, previous_handler)
    assert_process_exited(worker_pid)


def test_worker_exception_and_exit_raise_in_the_caller():
    with pytest.raises(ZeroDivisionError):
        Deadline(60).run(divmod, 1, 0)
    with pytest.raises(MemoryError):
        Deadline(60).run(os._exit, 1)


def test_digits_are_available_after_timeout():
    with pytest.warns(algebra.BudgetWarning, match="0.3 s expired"):
        solution = algebra.solve(THREE_MOMENTS, counts=range(1, 11), budget=0.3)
    assert not solution.exact
    assert sum(x * float(p) for x, p in enumerate(solution.probs)) == pytest.approx(6, abs=1e-14)
    for name in ("minimal_polynomial", "fraction"):
        with pytest.raises(algebra.BudgetError, match="expired"):
            getattr(solution.probs[0], name)


def test_worker_exits_after_its_parent_is_killed():
    script = (
        "import os, signal; from flint import fmpz; from jaxent.algebra.timeout import Deadline;"
        "Deadline(60).run(abs, 1); signal.setitimer(signal.ITIMER_REAL, 0.2);"
        "Deadline(0.5).run(fmpz.factor, fmpz((2**521 - 1) * (2**607 - 1)))"
    )
    # The worker inherits this pipe, so `run` returns only after both processes have exited.
    caller = subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, timeout=60)
    assert caller.returncode == -signal.SIGALRM


def test_ml_degree_is_a_lower_bound_after_timeout():
    assert algebra.ml_degree(THREE_MOMENTS, budget=0.3).certainty == "lower bound"


def test_worker_modules_and_small_problems_do_not_import_jax():
    script = (
        "import sys; from jaxent import algebra;"
        "algebra.solve([0, 1, 2], '1/2', budget=0);"
        "algebra.ml_degree, algebra.ToricModel, algebra.System, algebra.kullback_csiszar;"
        "assert not {'jax', 'jaxtyping'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
