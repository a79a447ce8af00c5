import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import chainerdqn
from chainerdqn import ops
from chainerdqn.bench.cases import ENDLESS, built
from chainerdqn.networks import ARCHITECTURES
from chainerdqn.recipes import RECIPES
from chainerdqn.recipes.quick import Quick

from .support import ROOT, assert_same_run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTED_APART = "architecture", "replay", "tutorial"


@pytest.mark.filterwarnings("ignore:.*MsPacman-v0 is out of date")
@pytest.mark.parametrize(
    "page", [page.name for page in PAGES if "```python" in page.read_text() and page.stem not in TESTED_APART]
)
def test_the_python_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    blocks = [block for block in blocks if "import torch" not in block or importlib.util.find_spec("torch")]
    assert blocks
    exec("\n".join(blocks), {"__name__": "example"})


# The later flag wins, so these cut each command short and leave the rest of it as the page has it.
SHORTER = {
    "train": "--steps 40 --device cpu --eval-every 0",
    "resume": "--steps 60",
    "eval": "--episodes 1",
    "play": "--steps 3",
}
OPEN_WITH_COMMANDS = ["atari", "environments", "general", "ports", "runs", "studies"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in OPEN_WITH_COMMANDS)])
@pytest.mark.slow
def test_the_opening_commands_run(page, cli):
    block = re.search(r"(?s)```\w*\n(.*?)```", (ROOT / page).read_text())[1].replace("\\\n", "")
    commands = [shlex.split(line, comments=True)[1:] for line in block.splitlines() if line.startswith("chainerdqn ")]
    assert commands
    for command in commands:
        seeds = ["--seeds", 1] if "--seeds" in command else []
        result = cli(*command, *SHORTER.get(command[0], "").split(), *seeds)
        assert result.status == 0, result


def test_the_interface_page_lists_what_the_pages_call():
    manual = (ROOT / "docs" / "api.md").read_text()
    pages = "".join(page.read_text() for page in PAGES if page.name != "architecture.md")
    names = set(re.findall(r"\b(?:chainerdqn|ops)\.(?:\w+\.)*(\w+)\(", pages))
    assert "export_onnx" in names and not [name for name in names if not re.search(rf"[`.]{name}[`(]", manual)]


@pytest.mark.parametrize(
    "module", [chainerdqn, chainerdqn.agent, chainerdqn.envs, chainerdqn.legacy, chainerdqn.replay]
)
def test_public_names_have_docstrings(module):
    # Python makes one up from the signature of a dataclass or a named tuple.
    assert not [name for name in module.__all__ if (getattr(module, name).__doc__ or f"{name}(").startswith(f"{name}(")]


def test_a_loss_a_network_and_a_recipe_are_added_as_the_architecture_page_says(cli, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.S)
    exec("\n".join(blocks), added := {"__name__": __name__})
    monkeypatch.setitem(ARCHITECTURES, "residual", added["Residual"])
    monkeypatch.setitem(RECIPES, "soft", added["Soft"])
    flags = ["--units", 8, "--temperature", 0.5, "--warmup", 20, "--device", "cpu"]
    ops.clear_fallbacks()
    for out, steps in (("whole", 80), ("parts", 50)):
        assert cli("train", "soft", *flags, "--steps", steps, "--out", out).status == 0
    assert cli("resume", "parts", "--steps", 80).status == 0
    assert_same_run("whole", "parts")
    assert type(chainerdqn.load_model("parts")) is added["Residual"]
    assert not [reason for operation, reason in ops.fallbacks() if operation == "plan"]
    assert cli("eval", "parts", "--episodes", 1).status == cli("info", "parts").status == 0


def test_the_architecture_page_names_every_file_that_an_observation_passes():
    package, files = Path(chainerdqn.__file__).parent, set()
    with built(Quick(envs=2, env_processes=0, warmup=32, epsilon_steps=1, capacity=200, aim_steps=0)) as loop:
        while loop.steps < 128:
            sys.setprofile((lambda frame, *_: files.add(Path(frame.f_code.co_filename))) if loop.steps > 96 else None)
            loop.advance(ENDLESS)
            sys.setprofile(None)
    ours = {file.relative_to(package).as_posix() for file in files if file.is_relative_to(package)}
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert "replay/buffer.py" in ours
    assert not [name for name in ours if not name.startswith("_bundled") and f"`{name}`" not in page]


@pytest.mark.slow
def test_the_tutorial():
    page = (ROOT / "docs" / "tutorial.md").read_text()
    for name, source in re.findall(r"(?s)\sas\s`(\w+\.py)`.*?```python\n(.*?)```", page):
        Path(name).write_text(source)
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"(?m)^\|.*gamma=(\S+)", result.stdout) == ["0.99", "0.99", "0.2", "0.2"], result.stdout
    for words in ("too few to tell", "0.1: go left", "1.9: go right", "the ONNX file: go left and right"):
        assert words in result.stdout, result.stdout

    # The best policy's value, by backward induction for each prize.
    prizes, values = np.linspace(0, 2, 2001), np.zeros((7, 2001))
    for _ in range(50):
        values[0], values[6] = 0.5, prizes
        left, right = values[:5], values[2:]
        values[1:6] = np.maximum(0.9 * left + 0.1 * right, 0.1 * left + 0.9 * right) - 0.02
    assert f"can expect {values[2].mean():.2f}." in page
    assert chainerdqn.compare("runs/grid").groups[0].iqm == pytest.approx(values[2].mean(), abs=0.2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
