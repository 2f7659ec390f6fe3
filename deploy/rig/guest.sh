# shellcheck shell=bash disable=SC2034
# Shared by the container and VM scenarios. Any failing command ends the scenario.
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"
set -E
trap 'echo "FAIL line ${BASH_LINENO[0]}/$LINENO: $BASH_COMMAND"; journalctl -u edgeverify -n 40 --no-pager' ERR

AUDIO_DIRECTORY=/run/audio
exec {journal_fd}< <(journalctl -u edgeverify --follow --lines=all --output=cat)

# Read the service's log up to the next line that contains $1, and set $line to it. The timeout is 120 s.
wait_for_log() {
    local deadline=$((SECONDS + 120))
    while ((SECONDS < deadline)) && read -r -t 120 -u "$journal_fd" line; do
        [[ $line != *"$1"* ]] || return 0
    done
    false
}

get_unit_property() {
    systemctl show --property="$1" --value edgeverify
}

# The rigs have one recording of each utterance. Within a second, the daemon restarts from the enrollment takes.
clear_replay_history() {
    rm -f "$STATE_DIRECTORY"/replay/*.history
}
