"""Every path that a user can give, found by walking the commands, the settings and the public functions."""

import contextlib
import importlib
import inspect
import io
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import chainerdqn
from chainerdqn._support.files import as_argument, as_path
from chainerdqn._support.schema import is_path
from chainerdqn.bench import chains
from chainerdqn.cli import COMMANDS, main
from chainerdqn.cli.parsing import Parser
from chainerdqn.recipes import RECIPES
from chainerdqn.replay import ReplayBuffer

from .support import BEACON, IS_WINDOWS, SHORT_RUNS, flags, shell_words

HOME = "USERPROFILE" if IS_WINDOWS else "HOME"
LOOKS_LIKE_A_PATH = re.compile(
    r"(^|_)(path|file|filename|dir|folder)$|^(out|video|config|init|runs?|study|scripts?|data|demonstrations)$"
)
MLP = SHORT_RUNS["mlp"] | {"steps": 1}
ASYNC = "train async --steps 1 --actors 1 --stack 1 --eval-every 0 --round-robin --env " + BEACON


def buffer():
    return ReplayBuffer(4, (1,), np.float32)


def model():
    return chainerdqn.load_model("~/study/run")


def game():
    chainerdqn.train("general", out="~/game", **SHORT_RUNS["general"] | {"env": "tictactoe", "steps": 1})
    return "~/game"


# For each argument, a use that gives it a path under ~, and what that must write there.
FUNCTIONS = {
    "ReplayBuffer.load(path)": (lambda: buffer().save(Path.home() / "b") or ReplayBuffer.load("~/b"), None),
    "ReplayBuffer.save(path)": (lambda: buffer().save("~/b"), "b"),
    "compare(runs)": (lambda: chainerdqn.compare(["~/study"]), None),
    "evaluate(model)": (lambda: chainerdqn.evaluate("~/study/run", 1), None),
    "evaluate(opponent)": (lambda: chainerdqn.evaluate(game(), 1, opponent="~/game"), None),
    "play(opponent)": (lambda: chainerdqn.play(game(), steps=1, opponent="~/game"), "game/game.mp4"),
    "record(model)": (lambda: chainerdqn.record("~/study/run", Path.home() / "a.npz", 1), "a.npz"),
    "record(out)": (lambda: chainerdqn.record(model(), "~/a.npz", 1), "a.npz"),
    "evaluate(video)": (lambda: chainerdqn.evaluate(model(), 1, video="~/new/a.gif"), "new/a.gif"),
    "export_onnx(model)": (lambda: chainerdqn.export_onnx("~/study/run", Path.home() / "a.onnx"), "a.onnx"),
    "export_onnx(out)": (lambda: chainerdqn.export_onnx(model(), "~/a.onnx").stat(), "a.onnx"),
    "load_agent(path)": (lambda: chainerdqn.load_agent("~/study/run"), None),
    "load_model(path)": (lambda: chainerdqn.load_model(Path("~/study/run/model.npz")), None),
    "play(model)": (lambda: chainerdqn.play("~/study/run", steps=1), "study/run/game.mp4"),
    "play(video)": (lambda: chainerdqn.play(model(), steps=1, video="~/a.gif").video.stat(), "a.gif"),
    "plot(out)": (lambda: chainerdqn.plot(Path.home() / "study", "~/a.png", panels="length"), "a.png"),
    "plot(runs)": (lambda: chainerdqn.plot("~/study", panels="length"), None),
    "resume(run)": (lambda: chainerdqn.resume("~/study/run", quiet=True), None),
    "resume_seeds(study)": (lambda: chainerdqn.resume_seeds("~/study", quiet=True).stat(), None),
    "save_model(path)": (lambda: chainerdqn.save_model(model(), "~/a.npz"), "a.npz"),
    "train(config)": (lambda: chainerdqn.train(config="~/study/run", out=Path.home() / "a", steps=1), "a"),
    "train(out)": (lambda: chainerdqn.train("mlp", out="~/a", **MLP).folder.stat(), "a/model.npz"),
    "train_seeds(out)": (lambda: chainerdqn.train_seeds("mlp", seeds=[1], out="~/a", **MLP), "a/seed-1"),
}
TRAIN = shlex.join(["train", "mlp", *flags({name: value for name, value in MLP.items() if name != "quiet"})])
GAME = "train general --env tictactoe --steps 1 --eval-every 0 --out=~/game"
RECORD = "record ~/study/run --episodes 1 --out=~/a.npz"
FLAGS = {
    "bench replay chart": ("bench replay --chart=~/a.png", "a.png"),
    "bench replay out": ("bench replay --out=~/a.json", "a.json"),
    "bench chains chart": ("bench chains --sweep 1 --chart=~/a.png", "a.png"),
    "bench chains scripts": ("bench chains --chains --scripts '~/old.py --gpu -1'", None),
    "compare plot": ("compare ~/study --plot=~/a.png", "a.png"),
    "compare runs": ("compare ~/study", None),
    "eval model": ("eval ~/study/run --episodes 1", None),
    "eval opponent": (f"{GAME}; eval ~/game --episodes 1 --opponent=~/game", None),
    "play opponent": (f"{GAME}; play ~/game --steps 1 --opponent=~/game", "game/game.mp4"),
    "record model": (RECORD, "a.npz"),
    "record out": (RECORD, "a.npz"),
    "train data": (f"{RECORD}; train --data=~/a.npz --steps 1 --out=~/a", "a"),
    "train demonstrations": (
        f"{RECORD}; train general --demonstrations=~/a.npz --steps 1 --eval-every 0 --out=~/a",
        "a",
    ),
    "eval video": ("eval ~/study/run --episodes 1 --video=~/a.gif", "a.gif"),
    "export model": ("export ~/study/run --out=~/a.onnx", "a.onnx"),
    "export out": ("export ~/study/run --out=~/a.onnx", "a.onnx"),
    "info model": ("info ~/study/run", None),
    "play model": ("play ~/study/run --steps 1", "study/run/game.mp4"),
    "play video": ("play ~/study/run --steps 1 --video=~/a.gif", "a.gif"),
    "plot out": ("plot ~/study --out=~/a.png", "a.png"),
    "plot runs": ("plot ~/study --out=~/a.png", "a.png"),
    "resume run": ("resume ~/study/run", None),
    "run script": ("run ~/old.py", None),
    "train checkpoint_dir": (f"{ASYNC} --checkpoint_dir=~/a", "a/async/model.npz"),
    "train checkpoint_path": (
        "train async --testing --num_eval_episodes 1 --checkpoint_path=~/study/run --eval_dir=~/a",
        "a/async/eval.mp4",
    ),
    "train config": ("train --config=~/study/run --out=~/a --steps 1", "a"),
    "train init": (f"{TRAIN} --init=~/study/run --out=~/a", "a"),
    "train out": (f"{TRAIN} --out=~/a", "a/model.npz"),
    "train summary_dir": (f"{ASYNC} --out=~/a --summary_dir=~/b", "b/async"),
    "train tensorboard_dir": (f"{TRAIN} --out=~/a --tensorboard-dir=~/b", "b"),
}
FLAGS["train eval_dir"] = FLAGS["train checkpoint_path"]


def public_functions():
    modules = [chainerdqn, *(importlib.import_module(f"chainerdqn.{name}") for name in (*chainerdqn._MODULES, "ops"))]
    for thing in {getattr(module, name) for module in modules for name in module.__all__}:
        members = inspect.getmembers(thing) if inspect.isclass(thing) else [("", thing)]
        for name, member in members:
            is_ours = str(getattr(member, "__module__", "")).startswith("chainerdqn")
            if is_ours and inspect.isroutine(member) and (name == "__init__" or not name.startswith("_")):
                yield member


def test_every_public_function_takes_its_paths_as_one_type_and_is_tried_here():
    found = {
        f"{function.__qualname__}({name})": str(parameter.annotation)
        for function in public_functions()
        for name, parameter in inspect.signature(function).parameters.items()
        if "Path" in str(parameter.annotation)
        or (
            LOOKS_LIKE_A_PATH.search(name)
            and re.search(r"^<class 'str'>|^str|^typing.Any|_empty", str(parameter.annotation))
        )
    }
    assert found.keys() == FUNCTIONS.keys()
    assert all("os.PathLike[str]" in annotation for annotation in found.values())


def test_every_path_among_the_flags_is_tried_here(monkeypatch):
    found = set()

    def note(parser, argv):
        command = re.sub(r"^train .*", "train", parser.prog.removeprefix("chainerdqn "))
        for action in parser._actions:
            if LOOKS_LIKE_A_PATH.search(action.dest) or re.search("FILE|DIR|PATH|RUN|MODEL", str(action.metavar)):
                found.add(f"{command} {action.dest}")
        raise KeyboardInterrupt

    monkeypatch.setattr(Parser, "parse", note)
    with contextlib.redirect_stdout(help_text := io.StringIO()), pytest.raises(SystemExit):
        main(["bench", "--help"])
    benchmarks = re.search(r"bench (\S+)", help_text.getvalue())[1].split("|")
    for words in [
        *([name] for name in COMMANDS),
        *(["train", r] for r in RECIPES),
        *(["bench", b] for b in benchmarks),
    ]:
        main(words)
    assert found == FLAGS.keys()


@pytest.mark.parametrize("recipe", RECIPES.values())
def test_every_setting_that_is_named_like_a_path_has_the_type_of_one(recipe):
    for group in recipe.groups().values():
        for name, (kind, _) in group.schema().items():
            assert is_path(kind) == bool(LOOKS_LIKE_A_PATH.search(name)), name


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("chainerdqn.training.curves.save", lambda *arguments: None)
        return chainerdqn.train("mlp", out=tmp_path_factory.mktemp("run"), **MLP | {"steps": 40, "max_steps": 3}).folder


@pytest.fixture
def home(trained, tmp_path, monkeypatch):
    """A home folder with a study in it. The working folder is another, and must stay empty."""
    shutil.copytree(trained, tmp_path / "home/study/run")
    (tmp_path / "home/old.py").touch()
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv(HOME, str(tmp_path / "home"))
    yield tmp_path / "home"
    assert not list(work.iterdir())


@pytest.fixture
def no_long_work(home, monkeypatch):
    """What follows the path's use is left out where it would measure for minutes, or start another Python."""

    def exists(path):
        assert Path(path).exists()

    importlib.import_module("pygame")  # on Windows it puts its libraries on the real PATH
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr("chainerdqn.compat.launch.become", lambda words: exists(words[1]))
    monkeypatch.setattr("chainerdqn.studies.workers.LocalPool.finish", lambda _, run, job: exists(run / "config.json"))
    monkeypatch.setattr("chainerdqn.training.curves.draw", lambda *arguments: None)
    monkeypatch.setattr("chainerdqn.training.curves.save", lambda figure, path: path.touch())
    monkeypatch.setattr("chainerdqn.bench.replay.main", lambda json, **paths: [path.touch() for path in paths.values()])
    timed = SimpleNamespace(run=lambda *_, **__: SimpleNamespace(returncode=0, stdout="[[1, 1]]"))
    monkeypatch.setattr("chainerdqn.bench.sweep.subprocess", timed)
    monkeypatch.setattr("chainerdqn.bench.sweep.draw_chart", lambda result, path: path.touch())
    rates = {chains.ROUTED: 1.0, chains.STOCK: 1.0}
    monkeypatch.setattr(chains, "_script_rates", lambda words, seconds: exists(words[0]) or rates)


@pytest.mark.parametrize("argument", FUNCTIONS)
def test_a_function_expands_the_home_folder(home, no_long_work, argument):
    call, written = FUNCTIONS[argument]
    call()
    assert not written or (home / written).exists()


@pytest.mark.parametrize(("command", "written"), dict.fromkeys(FLAGS.values()))
def test_a_command_expands_the_home_folder(home, no_long_work, cli, command, written):
    for each in command.split("; "):
        outcome = cli(*shlex.split(each))
        assert outcome.status == 0, outcome.err
    assert not written or (home / written).exists()


NAMES = ["a b", "it's $HOME", "a\xa0b", "a\tb", "a\nb", "a\u200cb", "\x1b[2J", "./~/t", "./~", "./-x", "=x", "a!b\\"]
NAMES += ["100%41\t", "./file:///x", "日本"] + ["\udcff"] * (sys.platform == "linux")
if IS_WINDOWS:  # which bars some characters from names, and gives others a meaning in its shells
    NAMES = [name for name in NAMES if not re.search(r"[\0-\x1f:]", name)] + ["%OS%", "a&b^(c);d", "a`b", "日本 語"]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_printed_command_works_when_it_is_pasted_into_a_shell(cli, monkeypatch, tmp_path, name):
    monkeypatch.setenv(HOME, str(tmp_path / "home"))
    folder = chainerdqn.train("mlp", out=name, **MLP).folder
    assert folder.samefile(name) and as_path(folder) == folder
    outcome = cli("train", "mlp", f"--out={name}")
    outcome.refused("go on with: chainerdqn resume")
    pasted = outcome.err.partition("go on with: chainerdqn ")[2]
    outcome = cli(*shell_words(pasted), "--steps", 2)
    assert outcome.status == 0 and (outcome.out + outcome.err).replace("\n", "").replace("\xa0", "").isprintable()
    assert any(folder.glob("checkpoints/*-step-2"))


def test_a_run_named_like_the_home_folder_is_found_among_others(monkeypatch, tmp_path, trained):
    monkeypatch.setenv(HOME, str(tmp_path / "home"))
    shutil.copytree(trained, tmp_path / "~")
    assert chainerdqn.compare(".").groups[0].runs == [str(tmp_path / "~")]
    assert shell_words(as_argument(Path("~"))) == ["./~"]


@pytest.mark.parametrize("path", [3, None, b"bytes", "a\0b", "file:///a%00b"])
def test_what_is_no_path_is_refused(path):
    with pytest.raises(chainerdqn.InputError, match="path"):
        buffer().save(path)
