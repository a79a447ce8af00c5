"""A notebook that a real kernel runs."""

import base64
import re
from pathlib import Path

import imageio_ffmpeg
import nbclient
import nbformat

CELLS = {
    "train": "import chainerdqn\nrun = chainerdqn.train('mlp', steps=1200, hidden=8, eval_every=600, out='run')",
    "quiet": "other = chainerdqn.train('mlp', steps=50, hidden=8, seed=1, quiet=True, eval_every=0)",
    "plot": "chainerdqn.plot([run, other])",
    "play": "chainerdqn.play(run, steps=5);",
    "gif": "chainerdqn.play(run, steps=2, video='a.gif');",
    "pyplot": "%matplotlib inline\nchainerdqn.plot(run, panels='score')",
}


def test_progress_plots_and_games_show_inline(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in CELLS.values()])
    nbclient.execute(notebook, kernel_name="python3")
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}
    shown = {name: [each.data for each in cell if "data" in each] for name, cell in outputs.items()}

    bar, picture = shown["train"]
    assert '<progress value="1.0000">' in bar["text/html"] and "1,200/1,200 steps" in bar["text/plain"]
    assert base64.b64decode(picture["image/png"]) == Path("run/curve.png").read_bytes()
    assert "The final model scores" in "".join(each.get("text", "") for each in outputs["train"])
    assert not outputs["quiet"]
    assert ["image/png" in each for name in ("plot", "pyplot") for each in shown[name]] == [True, True]
    (video,), (gif,) = shown["play"], shown["gif"]
    Path("shown.mp4").write_bytes(base64.b64decode(re.search(r"base64,([^\"]*)", video["text/html"])[1]))
    assert imageio_ffmpeg.count_frames_and_secs("shown.mp4")[0] == 6
    assert base64.b64decode(gif["image/gif"]) == Path("a.gif").read_bytes()
