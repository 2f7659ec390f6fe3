#!/bin/busybox sh
# shellcheck shell=dash
# The VM's init: do the packages' post-install steps, install the real unit, and exec systemd.
set -e
export PATH=/usr/sbin:/usr/bin
busybox mount -t proc proc /proc
busybox --install -s /usr/bin
ldconfig
/usr/sbin/depmod 2>/dev/null # kmod's depmod; the busybox applet writes no index that modprobe can read
printf 'g audio -\ng gpio -\n' | systemd-sysusers - /srv/systemd/edgeverify.sysusers 2>/dev/null
systemd-machine-id-setup 2>/dev/null

mkdir -p /opt/edgeverify/current/bin /etc/edgeverify
cat >/opt/edgeverify/current/bin/edgeverify <<END
#!/bin/sh
NUMBA_CPU_NAME=cortex-a53 NUMBA_CPU_FEATURES=+neon PYTHONPATH=/site exec python3 -P -m edgeverify "\$@"
END
chmod +x /opt/edgeverify/current/bin/edgeverify
cp /srv/systemd/edgeverify.service /etc/systemd/system
cat >/etc/systemd/system/scenario.service <<END
[Unit]
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/srv/deploy/rig/vm-scenario.sh
StandardOutput=tty
TTYPath=/dev/console
END
exec /lib/systemd/systemd --unit=scenario.service --show-status=no
