import json
import os
import subprocess
import sys

import pytest

from .support import ROOT


@pytest.mark.slow
def test_mutated_models_and_checkpoints_load_or_are_refused(tmp_path):
    rounds = os.environ.get("CHAINERDQN_TEST_FUZZ_ROUNDS", "200")
    # The repository's root goes last on the path, so that the installed package is the one tested.
    code = f"import sys, runpy; sys.path.append({str(ROOT)!r}); runpy.run_module('tests.fuzz', run_name='__main__')"
    command = [sys.executable, "-c", code, tmp_path, rounds]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120 + int(rounds))
    assert result.returncode == 0, result.stderr
    assert len(json.loads(result.stdout)) == 4, "each reader should both load and refuse some"
