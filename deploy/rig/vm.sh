#!/bin/bash
# Boot a root built by arm64-root.sh as a VM, and run vm-scenario.sh in it while tracing the lock's pin from the host.
set -euo pipefail
root=$(realpath "${1:?usage: vm.sh DIR}")
rig_directory=$(realpath "$(dirname "$0")")
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT

# Compile the kernels under user-mode emulation, which is much faster than in the VM.
"$rig_directory/arm64-python.sh" "$root" -c '
from edgeverify.storage.model_files import load_model
from edgeverify.service.warm_up import compile_kernels
compile_kernels(load_model())'

rm -rf "$root/srv"
mkdir "$root/srv"
cp -a "$rig_directory/../../"{deploy,systemd} "$root/srv"
(cd "$root" && find . ! -path './boot/*' | cpio --quiet --create --format=newc --owner=0:0) >"$work_directory/root.cpio"

# With -icount the guest's clock follows its instruction count, so a slow host causes no audio overruns.
qemu=(qemu-system-aarch64 -M virt -cpu cortex-a53 -m 3G -icount "shift=0,sleep=off" -nic none -display none -no-reboot)
"${qemu[@]}" -M dumpdtb="$work_directory/board.dtb" 2>/dev/null
# Line 3 is wired to the board's power key, which the monitor can press.
fdtput --type s "$work_directory/board.dtb" /pl061@9030000 gpio-line-names GPIO17 GPIO22 "" GPIO27
mkfifo "$work_directory"/monitor.{in,out}

# For each scenario line "pin LEVELS: DESCRIPTION", assert that the pin took exactly LEVELS since the previous one.
check_pin_trace() {
    local line
    local levels=''
    local is_finished=false
    while read -r line; do
        line=${line%$'\r'}
        case $line in
        *"setting output 0 to "?) levels+=${line: -1} ;;
        *"setting output "*) ;;
        "pin $levels: "*) echo "ok   ${line#*: } [$levels]" && levels='' ;;
        "pin "*)
            echo "FAIL got levels [$levels], expected $line"
            echo quit >"$work_directory/monitor.in"
            return 1
            ;;
        press) echo system_powerdown >"$work_directory/monitor.in" ;;
        finished) is_finished=true ;;
        *) echo "$line" ;;
        esac
    done
    $is_finished
}

timeout --foreground 2h "${qemu[@]}" -dtb "$work_directory/board.dtb" \
    -kernel "$root"/boot/vmlinuz-* -initrd "$work_directory/root.cpio" \
    -append "console=ttyAMA0 quiet panic=-1 rdinit=/srv/deploy/rig/vm-init.sh" \
    -serial stdio -monitor "pipe:$work_directory/monitor" -trace pl061_set_output </dev/null 2>&1 | check_pin_trace
