#!/bin/bash
# Boot a temporary overlay of a root built by container-root.sh, and run container-scenario.sh in it. Needs root.
set -euo pipefail
root=$(realpath "${1:?usage: container.sh DIR}")
repository_root=$(realpath "$(dirname "$0")/../..")

rm -rf "$root/srv/clone"
mkdir "$root/srv/clone"
cp -a "$repository_root"/{deploy,docs,edgeverify,models,systemd,LICENSE,README.md,pyproject.toml} "$root/srv/clone"
gcc -shared -fPIC -DPIC -o "$root/srv/usb_card.so" "$repository_root/tests/daemon/usb_card.c" -lasound
cat >"$root/etc/systemd/system/scenario.service" <<END
[Unit]
Wants=dbus.socket
SuccessAction=exit
FailureAction=exit
[Service]
ExecStart=/srv/clone/deploy/rig/container-scenario.sh
StandardOutput=tty
TTYPath=/dev/console
END

# systemd manages the cgroup that it starts in, so it gets a new cgroup, and namespaces that hide the host's.
cgroup=$(findmnt --types cgroup2 --first-only --noheadings --output TARGET)/edgeverify-rig-$$
mkdir "$cgroup"
trap 'sleep 1; find "$cgroup" -depth -type d -delete' EXIT
(
    echo $BASHPID >"$cgroup/cgroup.procs"
    # shellcheck disable=SC2016
    exec timeout --foreground --signal=KILL 1h \
        unshare --cgroup --mount --pid --net --fork --kill-child --mount-proc bash -ec '
        mount -t tmpfs tmpfs /run
        mount -t tmpfs tmpfs /sys/fs/cgroup
        mount -t cgroup2 none /sys/fs/cgroup
        systemd-nspawn --quiet --directory="$0" --volatile=overlay --register=no --keep-unit --private-network \
            --link-journal=no --resolv-conf=off --console=read-only \
            --boot systemd.unit=scenario.service systemd.show_status=no' "$root"
)
