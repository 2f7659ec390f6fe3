# shellcheck shell=bash disable=SC2034
# Paths and functions shared by the deployment scripts. The paths match systemd/edgeverify.service.
set -euo pipefail
umask 022

REPOSITORY_ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
PYTHON=/usr/bin/python3
PREFIX=/opt/edgeverify
COMMAND_LINK=/usr/local/bin/edgeverify
UNIT_FILE=/etc/systemd/system/edgeverify.service
CONFIG_FILE=/etc/edgeverify/door.toml
STATE_DIRECTORY=/var/lib/edgeverify
CACHE_DIRECTORY=/var/cache/edgeverify
RUNTIME_DIRECTORY=/run/edgeverify

print_warning() {
    printf '%s: %s\n' "${0##*/}" "$1" >&2
}

exit_with_error() {
    print_warning "$1"
    exit 2
}

require_root() {
    [[ $(id -u) == 0 ]] || exit_with_error "root privileges are required: run it with sudo"
}

require_installation() {
    [[ -x $PREFIX/current/bin/edgeverify ]] ||
        exit_with_error "edgeverify is not installed: run deploy/install.sh first"
}

# Run a command as the service user. The daemon could not read profile files that root had created.
run_as_service_user() {
    runuser -u edgeverify -- env --chdir=/ NUMBA_CACHE_DIR="$CACHE_DIRECTORY" "$@"
}

# Set $temp_directory to a directory that only the service user can access, and delete it on exit.
create_temp_directory() {
    temp_directory=$(run_as_service_user mktemp -d)
    trap 'run_as_service_user rm -rf "$temp_directory"' EXIT
}
