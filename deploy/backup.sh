#!/bin/bash
# Export all profiles to a new archive that only the invoking user can read. The daemon may be running.
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/common.sh"

[[ $# == 1 && $1 != -* ]] || exit_with_error "usage: sudo deploy/backup.sh FILE"
archive_path=$1
require_root
require_installation
[[ ! -e $archive_path && ! -L $archive_path ]] || exit_with_error "$archive_path exists: choose another name"

create_temp_directory
temp_archive=$temp_directory/backup.zip
export_status=0
run_as_service_user "$PREFIX/current/bin/edgeverify" export "$temp_archive" --state "$STATE_DIRECTORY" ||
    export_status=$?
((export_status <= 1)) || exit "$export_status" # status 1 means that the archive omits a corrupt profile
umask 077
if ! { run_as_service_user cat "$temp_archive" >"$archive_path" && sync -- "$archive_path"; } 2>/dev/null; then
    rm -f -- "$archive_path"
    exit_with_error "cannot write $archive_path: choose an existing directory with free space"
fi
# chown fails on a file system without ownership, such as FAT.
chown -- "${SUDO_USER:-root}:" "$archive_path" 2>/dev/null || true
if ((export_status)); then
    echo "Wrote $archive_path, but it is incomplete: keep your earlier backup." >&2
    exit 1
fi
echo "Wrote $archive_path."
