#!/bin/bash
# Remove the service and the program. Profiles, configuration and the service user are kept.
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/common.sh"

(($# == 0)) || exit_with_error "this takes no arguments: run \`sudo deploy/uninstall.sh\`"
require_root
# Stop the service before deleting the program, because ExecStopPost runs `edgeverify relock`.
[[ ! -e $UNIT_FILE ]] || systemctl --quiet disable --now edgeverify
rm -rf "$UNIT_FILE" "$COMMAND_LINK" "$PREFIX" "$CACHE_DIRECTORY" "$RUNTIME_DIRECTORY"
systemctl daemon-reload
echo "Removed. $CONFIG_FILE and the profiles in $STATE_DIRECTORY remain: delete both before disposing of the SD card."
