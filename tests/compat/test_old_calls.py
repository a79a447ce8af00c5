"""The programs in old_calls/ give today what they gave with the real old packages."""

import json
import tempfile
from pathlib import Path

import pytest

from .running import run

FOLDER = Path(__file__).with_name("old_calls")


def results_today(program):
    with tempfile.TemporaryDirectory() as scratch:
        result = run(program, cwd=scratch, PYTHONDONTWRITEBYTECODE="1")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def roughly(old):
    if isinstance(old, list):
        return [roughly(part) for part in old]
    if isinstance(old, dict):
        return {name: roughly(part) for name, part in old.items()}
    return pytest.approx(old, rel=1e-4, abs=1e-6) if isinstance(old, float) else old


@pytest.mark.parametrize("record", sorted(FOLDER.glob("*.json")), ids=lambda record: record.stem)
def test_the_results_are_the_old_ones(record):
    old, today = json.loads(record.read_text()), results_today(record.with_suffix(".py"))
    assert today.keys() == old.keys()
    assert not {name: (today[name], old[name]) for name in old if today[name] != roughly(old[name])}
