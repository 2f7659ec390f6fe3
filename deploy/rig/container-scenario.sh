#!/bin/bash
# Test the service from install to uninstall, with the real unit, a simulated sound card and a dry-run lock.
# shellcheck source=deploy/rig/guest.sh
source "$(dirname "$0")/guest.sh"
cd "$REPOSITORY_ROOT"
CAPTURE_FILE=/srv/card
CLIP_DIRECTORY=edgeverify/demo/synthetic

run_as_pi() {
    runuser -u pi -- "$@"
}

# expect_error TEXT COMMAND...: assert that COMMAND exits 2 and prints TEXT.
expect_error() {
    local output
    local status=0
    output=$("${@:2}" 2>&1) || status=$?
    echo "$output"
    [[ $status == 2 && $output == *"$1"* ]]
}

play_clips() {
    (cd "$AUDIO_DIRECTORY" && cat noise noise "$@" noise noise) >>"$CAPTURE_FILE"
}

unlock_as_ada() {
    local prompt
    clear_replay_history
    sleep 6 # wait for any earlier pulse and cooldown to end
    play_clips ada-phrase
    wait_for_log '"challenged"'
    prompt=${line//[^0-9]/}
    # shellcheck disable=SC2046,SC2001
    play_clips $(sed 's/./ada-digit-& /g' <<<"$prompt")
    wait_for_log '"output": "lock", "active": true'
    wait_for_log '"output": "lock", "active": false'
}

hash_persistent_files() {
    find "$CONFIG_FILE" "$STATE_DIRECTORY" -name '*.toml' -o -name '*.flac' -o -name profile.json |
        sort | xargs sha256sum
}

useradd --create-home pi
export SUDO_USER=pi
cat >/etc/asound.conf <<END
pcm_type.usb_card.lib "/srv/usb_card.so"
pcm.usb { type usb_card; source "$CAPTURE_FILE" }
pcm.!default { type null }
END

deploy/install.sh | tee /run/install.log | tail -n 5
grep -q "not listening" /run/install.log
systemctl --quiet is-enabled edgeverify
"$PREFIX/current/bin/python" deploy/rig/render_clips.py "$AUDIO_DIRECTORY" ada-phrase ada-digits-{40719,62583}
sleep 30
touch "$CAPTURE_FILE"
while sleep 3; do head -c 8k "$AUDIO_DIRECTORY/noise" >>"$CAPTURE_FILE"; done & # sustained digital silence is a fault
wait_for_log '"started"'
restart_count=$(get_unit_property NRestarts)
echo "ok   installs with no microphone, and listens when one is connected 30 s later, after $restart_count restarts"

run_as_pi edgeverify enroll ada --mode phrase "$CLIP_DIRECTORY"/ada-enroll-phrase-*
run_as_pi edgeverify enroll ada --mode challenge --digits "$(echo {0..9}{,,})" "$CLIP_DIRECTORY"/ada-enroll-digit-*
run_as_pi edgeverify enroll ben "$CLIP_DIRECTORY"/ben-enroll-free.opus
expect_error "join the daemon's group" runuser -u nobody -- edgeverify list
unlock_as_ada
echo "ok   the installing user can enroll, another user cannot, and a passphrase and a challenge open the door"

daemon_pid=$(get_unit_property MainPID)
grep -Pzq '(?s)CapEff:\s0{16}.*NoNewPrivs:\s1.*Seccomp:\s2' "/proc/$daemon_pid/status"
[[ $(stat -c %U "/proc/$daemon_pid") == edgeverify ]]
systemd-analyze security --threshold=25 edgeverify | tail -n 1
sleep 15
[[ $(get_unit_property MainPID) == "$daemon_pid" ]]
stop_time=$SECONDS
kill -STOP "$daemon_pid"
wait_for_log "Watchdog timeout"
elapsed_seconds=$((SECONDS - stop_time))
wait_for_log "Locked dry-run"
wait_for_log '"started"'
unlock_as_ada
echo "ok   the watchdog ignores a healthy daemon; a hung one is killed after $elapsed_seconds s, relocked and restarted"

echo "# local change" >>"$CONFIG_FILE"
expected_hashes=$(hash_persistent_files)
daemon_pid=$(get_unit_property MainPID)
deploy/install.sh
[[ $(get_unit_property MainPID) == "$daemon_pid" && $(hash_persistent_files) == "$expected_hashes" ]]
echo "ok   installing again changes nothing"

first_release=$(readlink "$PREFIX/current")
cp models/default/model.npz systemd/edgeverify.service /run
truncate --size=1000 models/default/model.npz
expect_error "the self-test failed" deploy/install.sh
[[ $(get_unit_property MainPID) == "$daemon_pid" && $(echo "$PREFIX"/releases/*) == "$first_release" ]]
cp /run/model.npz models/default
echo "ok   an upgrade that fails its self-test never stops the door"

printf '[Service]\nExecStartPre=false\n' >>systemd/edgeverify.service
expect_error "was rolled back" deploy/install.sh
[[ $(echo "$PREFIX"/releases/*) == "$first_release" ]]
cp /run/edgeverify.service systemd
unlock_as_ada
echo "ok   an upgrade that does not start is rolled back"

old_hash=$(sha256sum models/default/model.npz | cut -c-64)
echo >>models/default/model.npz # changes the model's hash but not its arrays
new_hash=$(sha256sum models/default/model.npz | cut -c-64)
sed -i "s/$old_hash/$new_hash/" models/default/calibration.json
deploy/install.sh
[[ $(readlink "$PREFIX/current") != "$first_release" && ! -e $first_release ]]
[[ $(hash_persistent_files) == "$expected_hashes" ]]
[[ $(find "$STATE_DIRECTORY/profiles" -name "*-${new_hash::16}.npz" ! -newer "$UNIT_FILE" | wc -l) == 2 ]]
unlock_as_ada
echo "ok   an upgrade with a new model recomputes every voiceprint before it switches"

deploy/backup.sh /home/pi/door.zip
[[ $(stat -c '%U %a' /home/pi/door.zip) == "pi 600" ]]
run_as_pi edgeverify remove ada
run_as_pi edgeverify remove ben
expect_error "Would import ada" deploy/restore.sh /home/pi/door.zip <<<n
[[ -z $(ls "$STATE_DIRECTORY/profiles") ]]
deploy/restore.sh /home/pi/door.zip <<<y
[[ $(hash_persistent_files) == "$expected_hashes" ]]
unlock_as_ada
echo "ok   a restore lists who gains access, asks for confirmation, and needs no restart"

systemctl stop edgeverify
while sleep 1; do play_clips ada-digits-40719; done &
run_as_pi edgeverify doctor
kill $!
systemctl start edgeverify
echo "ok   doctor passes for the installing user"

deploy/uninstall.sh
deploy/uninstall.sh
[[ $(get_unit_property LoadState) == not-found && ! -e $PREFIX && ! -L $COMMAND_LINK ]]
[[ $(hash_persistent_files) == "$expected_hashes" ]]
deploy/install.sh
unlock_as_ada
echo "ok   uninstalling keeps profiles and configuration, and a new install uses them"
