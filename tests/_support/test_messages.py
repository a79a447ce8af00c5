import subprocess
import sys

PROGRAM = """
import multiprocessing, psutil, chainerdqn
{before}
chainerdqn.train("mlp", steps=50, out="run")
chainerdqn.evaluate("run", 1)
{after}
"""


def run(before="", after=""):
    program = PROGRAM.format(before=before, after=after)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "50/50 steps" in result.stderr
    return result.stdout


def test_a_program_can_choose_how_its_processes_start_after_a_run():
    assert (
        run(after="multiprocessing.set_start_method('spawn'); print(multiprocessing.get_start_method())") == "spawn\n"
    )


def test_progress_starts_no_process_that_would_warn_of_leaks_after_a_kill():
    assert run("multiprocessing.set_start_method('forkserver')", "print(psutil.Process().children())") == "[]\n"
