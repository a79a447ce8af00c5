"""Time the replay buffer beside its peers. The same as `chainerdqn bench replay`; see --help."""

import sys

from chainerdqn.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", "replay", *sys.argv[1:]]))
