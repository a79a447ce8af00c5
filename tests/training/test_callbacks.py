import math
from pathlib import Path

import chainer
import numpy as np
import pytest

import chainerdqn
from chainerdqn import Callback, InputError
from chainerdqn.loops.base import Limit
from chainerdqn.loops.replay import ReplayLoop

from ..support import SHORT_RUNS, assert_same_run, newest_checkpoint, records
from .test_metrics import scalars


def train(out, steps, *callbacks, recipe="mlp", **settings):
    evaluated = {"eval_every": 50, "eval_episodes": 1}
    return chainerdqn.train(
        recipe, out=out, steps=steps, callbacks=callbacks, **SHORT_RUNS[recipe] | evaluated | settings
    )


class Diary(Callback):
    def __init__(self):
        self.entries, self.lines = [], []

    def on_start(self, run):
        self.entries.append(("start", run.steps))

    def on_step(self, run):
        self.entries.append(("step", run.steps))

    def on_episode(self, run, episode):
        self.entries.append(("episode", episode))

    def on_evaluation(self, run, evaluation):
        assert (run.folder / "best.npz").exists()
        self.entries.append(("evaluation", evaluation))

    def on_record(self, run, record):
        self.lines.append({name: value for name, value in record.items() if name != "seconds"})

    def on_checkpoint(self, run):
        assert (run.folder / "model.npz").exists()
        self.entries.append(("checkpoint", run.steps))

    def on_end(self, run):
        self.entries.append(("end", run.model))

    def of(self, hook):
        return [what for name, what in self.entries if name == hook]


@pytest.mark.parametrize("recipe", ["mlp", "async"])
def test_the_hooks_tell_the_whole_run_and_do_not_disturb_it(recipe):
    run = train("watched", 100, diary := Diary(), recipe=recipe)
    assert [diary.entries[0], *diary.entries[-2:]] == [("start", 0), ("checkpoint", 100), ("end", run.model)]
    assert diary.of("step") == list(range(1, 101))
    assert diary.of("episode") == [(r["score"], r["length"], r["episode"]) for r in records("watched", "episode")]
    assert diary.of("evaluation") == [(r["score"], r["step"], 1, None, None) for r in records("watched", "evaluation")]
    assert diary.lines == records("watched") and len(diary.of("evaluation")) == 2
    train("alone", 100, recipe=recipe)
    assert_same_run("watched", "alone")


def test_events_fire_when_a_loop_steps_past_them(monkeypatch):
    advance, endless = ReplayLoop.advance, Limit(math.inf, math.inf)
    monkeypatch.setattr(ReplayLoop, "advance", lambda loop, _: [r for _ in range(7) for r in advance(loop, endless)])
    assert train("run", 1002, eval_every=400, warmup=2000).steps == 1008
    assert [each["step"] for each in records("run") if each["kind"] != "episode"] == [406, 805, 1001, 1008, 1008]


class Counter(Callback):
    def __init__(self, stop_at=math.inf):
        self.total, self._stop_at = np.zeros(2), stop_at

    def on_episode(self, run, episode):
        self.total += episode.score, 1
        run.log(mean=self.total[0] / self.total[1], note="so far", size=chainer.Variable(np.float32([2])))

    def on_step(self, run):
        if run.steps >= self._stop_at:
            run.stop()

    def get_state(self):
        return {"total": self.total}

    def set_state(self, state):
        self.total = state["total"]


def test_a_stopped_run_returns_and_resumes_with_the_callbacks_state_and_logs():
    train("whole", 150, Counter())
    assert train("parts", 150, Counter(stop_at=100)).steps == 100
    chainerdqn.resume("parts", callbacks=[Counter()])
    assert_same_run("whole", "parts")
    last = records("parts", "custom")[-1]
    assert last["mean"] == np.mean([each["score"] for each in records("parts", "episode")])
    assert (last["note"], last["size"]) == ("so far", 2)
    assert scalars("parts")["custom/mean"][-1] == (last["step"], np.float32(last["mean"]))


def test_a_resume_without_a_callback_names_it_and_keeps_its_state(capsys):
    train("run", 60, first := Counter(), Counter())
    chainerdqn.resume("run", steps=90)
    assert capsys.readouterr().err.count("without your callback Counter") == 2
    chainerdqn.resume("run", callbacks=(later := Counter()))
    assert later.total.tolist() == first.total.tolist() != [0, 0]


@pytest.mark.parametrize("error", [ConnectionResetError("mine"), InputError("mine"), SystemExit(3)], ids=repr)
@pytest.mark.parametrize("hook", ["on_start", "on_episode", "on_evaluation", "on_checkpoint", "on_end"])
def test_an_exception_saves_the_run_and_surfaces_as_itself(hook, error):
    def fail(*arguments):
        raise error

    with pytest.raises(type(error)) as caught:
        train("parts", 70, type("Failing", (Callback,), {hook: fail})(), diary := Diary())
    assert caught.value is error and "chainerdqn.resume('parts', callbacks=...)" in error.__notes__[-1]
    assert newest_checkpoint("parts").name.endswith(f"-{len(diary.of('step'))}") and len(diary.of("end")) == 1
    if isinstance(error, SystemExit):
        chainerdqn.resume("parts")
        train("whole", 70)
        assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (Counter, "pass instances"),
        (print, "pass instances"),
        (type("Mine", (Callback,), {"on_episode": lambda self, run: None})(), r"Mine.on_episode\(run, episode\)"),
    ],
)
def test_what_is_no_callback_is_refused_before_anything_is_written(callback, words):
    with pytest.raises(InputError, match=words):
        train("run", 10, callback)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"get_state": lambda self: {"seen": set()}}, "callback Mine holds a set"),
        ({"get_state": lambda self: {1: 2}}, "the key 1"),
        ({"on_start": lambda self, run: run.log(step=3)}, "another name"),
        ({"on_start": lambda self, run: run.log(q=np.zeros(3))}, r"cannot log q, a ndarray of shape \(3,\)"),
    ],
)
def test_what_cannot_be_stored_is_named_before_the_first_step(members, words):
    with pytest.raises(InputError, match=words):
        train("run", 10, type("Mine", (Callback,), members)())
    assert newest_checkpoint("run").name.endswith("step-0")


def test_a_misspelt_hook_gets_a_warning(capsys):
    train("run", 1, type("Mine", (Callback,), {"on_episode_end": lambda self, run: None})())
    assert "Mine.on_episode_end is no hook, and is never called; did you mean 'on_episode'?" in capsys.readouterr().err


class History(Callback):
    def __init__(self, entry=None):
        self.entries, self.entry = [], entry

    def on_step(self, run):
        if run.steps == 30:
            self.entries.append(self.entry)

    def get_state(self):
        return {"entries": self.entries}

    def set_state(self, state):
        self.entries = state["entries"]


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize(("entry", "words"), [(Path(), "holds a PosixPath"), (10**5000, "digits")], ids="ab")
def test_a_state_that_grows_unstorable_loses_no_training(entry, words, resumed):
    if resumed:
        train("run", 10, History())
    with pytest.raises(InputError, match=words):
        chainerdqn.resume("run", steps=40, callbacks=History(entry)) if resumed else train("run", 40, History(entry))
    assert newest_checkpoint("run").name.endswith("step-40")
    assert chainerdqn.resume("run", steps=41, callbacks=(history := History())).steps == 41
    assert history.entries == []
