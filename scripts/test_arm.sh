#!/usr/bin/env bash
# Cross-compiles the extensions for aarch64 in build/arm, and runs their tests there under qemu.
# Usage: [PYTHON=python] scripts/test_arm.sh [PYTEST_ARGUMENT...]
# Needs Debian, with gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-user and mmdebstrap.
set -euo pipefail

python=$("${PYTHON:-python}" -c 'import sys; print(sys.executable)')
for tool in aarch64-linux-gnu-gcc qemu-aarch64 mmdebstrap; do
    if ! command -v $tool >/dev/null; then
        echo "error: $tool is missing; install gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-user and mmdebstrap" >&2
        exit 2
    fi
done
(($#)) || set -- tests/ops tests/replay tests/envs/test_screens.py

cd "$(dirname "$0")/.."
work=$PWD/build/arm
root=$work/root site=$work/site
mkdir -p "$work/source"

# Debian's arm64 Python is only unpacked, so the system stays as it is.
if [[ ! -d $root ]]; then
    rm -rf "$root.partial"
    mmdebstrap --quiet --variant=extract --architectures=arm64 --include=python3,libpython3-dev,libstdc++6 \
        "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root.partial"
    mv "$root.partial" "$root"
fi
version=$(readlink "$root/usr/bin/python3")
if [[ ! -d $site ]]; then
    "$python" -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > "$work/requirements.txt"
    "$python" -m pip install --quiet --target "$site" --only-binary :all: --python-version "${version#python}" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        --requirement "$work/requirements.txt" pytest pytest-timeout hypothesis
fi

# With -0, this script is sys.executable, so the tests' subprocesses are emulated too.
cat > "$work/python" <<EOF
#!/bin/sh
export PYTHONHOME="$root/usr"
export PYTHONPATH="\${PYTHONPATH:+\$PYTHONPATH:}$work/source:$work/source/chainerdqn/_bundled:$site"
exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
EOF
chmod +x "$work/python"

tar --exclude='*.so' --exclude=__pycache__ -cf - \
    chainerdqn docs ext scripts tests setup.py pyproject.toml README.md LICENSE | tar -xf - -C "$work/source"
cd "$work/source"
CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SETUPTOOLS_EXT_SUFFIX=.so \
    CPPFLAGS="-I$root/usr/include/$version -I$site/numpy/_core/include -idirafter $root/usr/include" \
    "$python" setup.py --quiet build_ext --inplace

# The source says a * b + c, and leaves it to the compiler to fuse that.
if ! aarch64-linux-gnu-objdump --disassemble chainerdqn/_ext/kernels.so | grep -c 'fmla.*\.4s' >/dev/null; then
    echo "error: the kernels have no fused multiply-add of NEON vectors" >&2
    exit 1
fi
# qemu ignores limits on memory, and fails an assertion when the forked child of a threaded process starts a thread.
"$work/python" -m pytest -q "$@" \
    --deselect tests/replay/test_compression.py::test_running_out_of_memory_is_an_error_that_leaves_the_buffer_whole \
    --deselect tests/ops/test_runtime.py::test_a_child_forked_during_a_call_can_use_threads
