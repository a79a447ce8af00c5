import sys

from chainerdqn.cli import main

sys.exit(main())
