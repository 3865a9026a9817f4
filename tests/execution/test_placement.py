import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_placement_on_four_virtual_devices(request):
    cases = Path(__file__).with_name("placement_cases.py")
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", cases]
    process = subprocess.run(
        command, cwd=request.config.rootpath, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
