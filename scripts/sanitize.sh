#!/usr/bin/env bash
# Builds every extension with AddressSanitizer and UBSan in a scratch copy, and runs their tests there.
# Usage: [PYTHON=python] scripts/sanitize.sh [PYTEST_ARGUMENT...]        Needs GCC on Linux.
set -euo pipefail

python=$("${PYTHON:-python}" -c 'import sys; print(sys.executable)')
compiler=${CC:-gcc}
runtime=$("$compiler" -print-file-name=libasan.so)
if [[ ! -f $runtime ]]; then
    echo "error: $compiler has no libasan.so; install GCC's AddressSanitizer runtime" >&2
    exit 2
fi
(($#)) || set -- tests/replay tests/ops tests/envs/test_screens.py

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$(dirname "$0")/.."
tar --exclude='*.so' --exclude=__pycache__ --exclude=_bundled -cf - \
    chainerdqn docs ext scripts tests setup.py pyproject.toml README.md LICENSE | tar -xf - -C "$scratch"
cd "$scratch"

# The flags go last, to override setup.py's -g0 and Python's -fwrapv, which hides signed overflow.
cat > cc <<EOF
#!/bin/sh
exec $compiler "\$@" -O1 -g -fno-wrapv -fno-omit-frame-pointer \\
    -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
EOF
chmod +x cc
CC=$scratch/cc "$python" setup.py --quiet build_ext --inplace

# Python is not instrumented, so the runtime is preloaded; C++ exceptions need libstdc++ beside it.
# Reports go to the real standard error, which --capture=sys leaves alone.
# Unlike glibc's, GCC 12's sanitizing allocator can stay locked in a child that was forked while another thread was
# in it, as np.zeros is without the GIL. The child then hangs, so only `make test` runs the tests that fork so.
LD_PRELOAD="$runtime $("$compiler" -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=8 \
    UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc PYTHONPATH=$scratch \
    "$python" -m pytest -q --capture=sys -m "not forks_beside_threads" "$@"
