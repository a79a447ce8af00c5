"""Time the replay buffer beside its peers. The same as `chainerdqn bench replay`; see --help."""

import sys

import tyro

from chainerdqn.bench.replay import main
from chainerdqn.errors import InputError

if __name__ == "__main__":
    try:
        tyro.cli(main, config=(tyro.conf.FlagCreatePairsOff,))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
