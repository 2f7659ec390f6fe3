#!/bin/bash
# Test the real unit and daemon on the kernel's sound and GPIO drivers. vm.sh checks each "pin" line.
# shellcheck source=deploy/rig/guest.sh
source "$(dirname "$0")/guest.sh"
DRIVER_DIRECTORY=/sys/bus/platform/drivers/snd_aloop

write_config() {
    printf '%s\n' '[door]' 'mode = "phrase"' '[microphone]' 'device = "mic"' '[lock]' 'line = "GPIO17"' "$@" \
        >"$CONFIG_FILE"
}

# Play noise, and /run/next-clip whenever it exists, into the loopback card that the daemon captures from.
connect_microphone() {
    chgrp audio /dev/snd/* && chmod g+rw /dev/snd/*
    while cat "$AUDIO_DIRECTORY/noise"; do
        [[ ! -e /run/next-clip ]] || { cat /run/next-clip && rm /run/next-clip; } || break
    done | aplay -q -D hw:Loopback,0 -t raw -f S32_LE -r 48000 -c 2 2>/dev/null &
}

play_clip() {
    sleep 3 # wait for any cooldown to end
    ln -sf "$AUDIO_DIRECTORY/$1" /run/next-clip
}

unlock_as_ada() {
    clear_replay_history
    play_clip ada-phrase
    wait_for_log '"opened"'
    unlock_time=$(journalctl -u edgeverify --output=short-unix | grep '"opened"' | tail -n 1 | cut -d ' ' -f 1)
}

# Wait until $1 ms after the journal timestamp of the last unlock. `journalctl --follow` delivers lines late.
wait_after_unlock() {
    while ((${EPOCHREALTIME/./} < ${unlock_time/./} + $1 * 1000)); do sleep 0.02; done
}

press_button() {
    sleep 3
    echo press
    wait_for_log '"challenged"'
}

try_open_gpio_chip() {
    systemd-run -q -p Type=oneshot -p DevicePolicy="$1" sh -c ': </dev/gpiochip0' 2>/dev/null &&
        echo opened || echo refused
}

echo "pin 0: the pin is low from power-on"

# The VM has no udev, so apply the permissions of Raspberry Pi OS's rules.
chgrp gpio /dev/gpiochip0 && chmod g+rw /dev/gpiochip0
[[ $(try_open_gpio_chip auto) == opened && $(try_open_gpio_chip closed) == refused ]]
echo "ok   this kernel enforces the unit's device policy"

PYTHONPATH=/site python3 "$REPOSITORY_ROOT/deploy/rig/render_clips.py" "$AUDIO_DIRECTORY" ada-phrase ben-phrase
echo 'pcm.mic { type hw; card Loopback; device 1 }' >/etc/asound.conf
modprobe snd-aloop
connect_microphone
write_config 'active_low = false' '[led]' 'line = "GPIO22"' 'active_low = false'
systemctl start edgeverify
"$PREFIX/current/bin/edgeverify" enroll ada --mode phrase /site/edgeverify/demo/synthetic/ada-enroll-phrase-*
echo "pin : booting, starting and enrolling do not change the pin"

play_clip ben-phrase
wait_for_log '"refused"'
echo "pin : an impostor with the passphrase does not change it"

unlock_as_ada
wait_after_unlock 2800
echo "pin 1: the target speaker sets it high for more than 2.8 s"
wait_after_unlock 3200
echo "pin 0: and for less than 3.2 s"

unlock_as_ada
kill -STOP "$(get_unit_property MainPID)"
wait_after_unlock 3200
echo "pin 10: the pulse ends on time with the daemon hung"
wait_for_log "Watchdog timeout"
wait_for_log '"started"'
echo "pin : the watchdog's restart does not change it"

unlock_as_ada
echo invalid >"$CONFIG_FILE"
mapfile -t pids </sys/fs/cgroup/system.slice/edgeverify.service/cgroup.procs
kill -STOP "${pids[@]}"
kill -KILL "${pids[@]}"
sleep 0.1
echo "pin 1: with every process killed during a pulse, the kernel leaves it high"
wait_for_log "Locked GPIO17"
echo "pin 0: ExecStopPost relocks, although the configuration is invalid"

systemctl stop edgeverify
write_config 'active_low = true' '[button]' 'line = "GPIO27"' 'active_low = false'
systemctl start edgeverify
wait_for_log '"started"'
play_clip ada-phrase
sleep 6
echo "pin 1: an active-low lock idles high, and speech before a button press is ignored"
press_button
unlock_as_ada
wait_after_unlock 3200
echo "pin 01: after a button press from the host, the target speaker unlocks it"

echo snd_aloop.0 >"$DRIVER_DIRECTORY/unbind"
wait_for_log "gave no audio"
echo snd_aloop.0 >"$DRIVER_DIRECTORY/bind"
connect_microphone
wait_for_log '"started"'
echo "pin : removing and restoring the sound card restarts the daemon with the door locked"
press_button
unlock_as_ada
systemctl stop edgeverify
echo "pin 01: stopping the service during a pulse locks"
echo finished
sleep 1 # for the console to drain
