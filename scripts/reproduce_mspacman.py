"""The original MsPacman program: train, save, load the saved file, and play the test game."""

import argparse
import sys

import chainerdqn
from chainerdqn._support.messages import show
from chainerdqn.cli import exit_status

TEST_STEPS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", metavar="RUN", help="a new folder for the run (default: runs/mspacman-TIME)")
    parser.add_argument("--episodes", metavar="N", help="training episodes (default: 100)")
    parser.add_argument("--steps", metavar="N", help="train for this many steps instead")
    parser.add_argument("--seed", metavar="N", default=0, help="the same seed gives the same run (default: 0)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    parser.add_argument("--threads", metavar="N", help="CPU threads (default: the usable cores)")
    parser.add_argument("--video", metavar="FILE", help="write the test game as .mp4 or .gif instead of showing it")
    settings = vars(parser.parse_args())
    video = settings.pop("video")
    if video and not video.lower().endswith((".mp4", ".gif")):
        raise chainerdqn.InputError(f"cannot write a video named {video}; end the name in .mp4 or .gif")

    run = chainerdqn.train("mspacman", **settings)
    show(run)
    game = chainerdqn.play(run.folder / "model.npz", video=video, seed=settings["seed"], steps=TEST_STEPS)
    show(f"test game: {game}")


if __name__ == "__main__":
    sys.exit(exit_status(main))
