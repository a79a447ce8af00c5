import json
import sys

import numpy as np
import pytest

from chainerdqn._support.errors import InputError
from chainerdqn.bench import replay
from chainerdqn.bench.peers.replays import PythonTree, Workload

TINY = {"scale": 0.001, "seconds": 0.001}


@pytest.fixture(autouse=True)
def few_games_in_one_process(monkeypatch):
    monkeypatch.setattr(replay, "GAMES", ("pong",))
    monkeypatch.setattr(replay, "in_new_process", lambda measure, *arguments: measure(*arguments))


def test_main_prints_json_and_writes_files(tmp_path, capsys):
    replay.main(json=True, out=tmp_path / "result.json", chart=tmp_path / "chart.png", **TINY)
    result = json.loads(capsys.readouterr().out)
    assert result == json.loads((tmp_path / "result.json").read_text())
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert [row["items"] for row in result["scaling"]] == [1000, 10_000]
    for case in result["cases"]:
        assert ("cpprb" in case["microseconds"]) == ("cpprb" in result["versions"])
        assert min(case["microseconds"].values()) > 0
        assert case["name"].partition(", ")[2] in replay.table(result)
    assert ("SB3 with ours" in result["bytes_per_step"]) == ("stable_baselines3" in result["versions"])
    assert [row["game"] for row in result["games"]] == ["pong", "pong"]


def test_memory_is_what_a_new_process_grows_by(monkeypatch):
    monkeypatch.undo()
    work = Workload(1000, (84, 84), "uint8", 4, "pong")
    assert 7000 < replay.in_new_process(replay._bytes_per_step, "chainerdqn", work) < 10_000  # pages may be of 2 MB


def test_what_cannot_be_measured_is_named_and_skipped(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cpprb", None)
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    replay.main(**TINY)
    printed = capsys.readouterr().out
    assert "Skipped cpprb: not installed" in printed
    assert "Skipped SB3: not installed" in printed


def test_bad_options_are_refused_before_any_work(tmp_path, capsys):
    files = [{"chart": tmp_path / "chart.doc"}, {"out": tmp_path / "no" / "result.json"}]
    for options in [{"scale": 0}, {"seconds": np.nan}, *files]:
        with pytest.raises(InputError):
            replay.main(**options)
    assert capsys.readouterr().err == ""


def test_the_python_tree_really_samples_by_priority():
    tree = PythonTree(Workload(5, (4,), "float32"))
    for index, mass in enumerate([3, 0, 1, 4, 2]):
        tree.assign(index, mass)
    assert np.bincount([tree.find(mass + 0.5) for mass in range(10)]).tolist() == [3, 0, 1, 4, 2]
