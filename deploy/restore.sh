#!/bin/bash
# List the profiles in an archive, ask for confirmation, and import all or none. The daemon may be running.
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/common.sh"

[[ ($# == 1 || ($# == 2 && $2 == --replace)) && $1 != -* ]] ||
    exit_with_error "usage: sudo deploy/restore.sh FILE [--replace]"
archive_path=$1
require_root
require_installation
[[ -f $archive_path ]] || exit_with_error "$archive_path is not a file: pass an archive created by deploy/backup.sh"

create_temp_directory
archive_copy=$temp_directory/${archive_path##*/}
run_as_service_user dd of="$archive_copy" status=none <"$archive_path" ||
    exit_with_error "cannot copy the archive to $temp_directory, so nothing was restored: free disk space"
import_command=("$PREFIX/current/bin/edgeverify" import "$archive_copy" --state "$STATE_DIRECTORY" "${@:2}")

run_as_service_user "${import_command[@]}" --dry-run </dev/null
echo "This also restores profiles that were removed or disabled after the backup. Grant this access? [y/N]"
read -r answer || true
[[ ${answer,,} =~ ^y(es)?$ ]] || exit_with_error "nothing was restored: answer y to restore"
run_as_service_user "${import_command[@]}"
