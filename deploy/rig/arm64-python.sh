#!/bin/bash
# Run Python with this checkout on an emulated Cortex-A53 (the Pi 3's core), in a root built by arm64-root.sh.
set -euo pipefail
root=$(realpath "${1:?usage: arm64-python.sh DIR ARGUMENT...}")

# tar truncates modification times as the VM's cpio archive does, so the numba cache written here is valid in the VM.
rm -rf "$root"/site/{edgeverify,models}
tar -c -C "$(dirname "$0")/../.." --exclude=__pycache__ edgeverify models | tar -x -C "$root/site"
python3 -m compileall -q "$root/site/edgeverify"

# onnxruntime crashes on the host's /proc/cpuinfo, so the root gets one that describes a Cortex-A53 for each host core.
mkdir -p "$root/proc"
for ((index = 0; index < $(nproc --all); index++)); do
    printf '%s\t: %s\n' processor "$index" Features 'fp asimd evtstrm crc32 cpuid' 'CPU implementer' 0x41 \
        'CPU architecture' 8 'CPU variant' 0x0 'CPU part' 0xd03 'CPU revision' 4
    echo
done >"$root/proc/cpuinfo"

# Under qemu, LLVM would read the host's /proc/cpuinfo.
export NUMBA_CPU_NAME=cortex-a53 NUMBA_CPU_FEATURES=+neon
# numba keys its cache by source path, so PYTHONPATH is the path in the VM. qemu resolves it under $root first.
export NUMBA_CACHE_DIR=$root/var/cache/edgeverify PYTHONPATH=/site
exec qemu-aarch64 -L "$root" -cpu cortex-a53 "$root/usr/bin/python3" -P -u "${@:2}"
