#!/bin/bash
# Install this checkout as the door service, or upgrade to it. Profiles and configuration are kept.
#
# Each release has its own virtual environment. The service keeps running the previous release until the new one has
# passed its self-test, and is rolled back if the new one does not start. The model is set up afterwards, so that a
# failed download cannot block an upgrade.
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=deploy/model.sh
source "$(dirname "$0")/model.sh"

PACKAGES=(alsa-utils espeak-ng gpiod libportaudio2 python3-venv)
USAGE="usage: sudo deploy/install.sh [--model-file FILE | --built-in-model]"

# Set $model_arguments to the arguments of `edgeverify model install`, or leave it empty without an option.
parse_arguments() {
    model_arguments=()
    case "$#:${1-}" in
    0:) ;;
    1:--built-in-model) model_arguments=(default) ;;
    2:--model-file)
        [[ -f $2 ]] || exit_with_error "$2 is not a file: give the path of the CAM++ ONNX file"
        model_arguments=(campplus --file "$(realpath -- "$2")")
        ;;
    *) exit_with_error "$USAGE" ;;
    esac
}

check_system() {
    # uname is unreliable here, because 32-bit Raspberry Pi OS boots a 64-bit kernel.
    [[ $(getconf LONG_BIT) == 64 ]] ||
        exit_with_error "this system is 32-bit, and numba has no build for it: flash the 64-bit Raspberry Pi OS"
    require_root
    systemctl show --property=Version &>/dev/null ||
        exit_with_error "systemd is not running: without it, start the door with \`edgeverify run\`"
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        exit_with_error "Python 3.11 or later is needed: flash Raspberry Pi OS Bookworm or later"
}

install_packages() {
    local package
    for package in "${PACKAGES[@]}"; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            echo "Installing ${PACKAGES[*]}."
            apt-get -qq update
            DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends install "${PACKAGES[@]}"
            return
        fi
    done
}

create_user_and_directories() {
    systemd-sysusers - <"$REPOSITORY_ROOT/systemd/edgeverify.sysusers"
    [[ ${SUDO_USER:-root} == root ]] || usermod --append --groups edgeverify "$SUDO_USER"
    install -d -o edgeverify -g edgeverify -m 700 "$STATE_DIRECTORY" "$CACHE_DIRECTORY"
    [[ -e $CONFIG_FILE ]] || install -D -g edgeverify -m 640 "$REPOSITORY_ROOT/deploy/door.example.toml" "$CONFIG_FILE"
}

# Print a hash of the Python version and the sources, which identifies the release.
compute_release_id() (
    cd "$REPOSITORY_ROOT"
    {
        "$PYTHON" --version
        find edgeverify models systemd pyproject.toml -name __pycache__ -prune -o -type f -print0 |
            LC_ALL=C sort -z | xargs -0 sha256sum
    } | sha256sum | cut -c-12
)

build_release() {
    echo "Building $release."
    "$PYTHON" -m venv --clear "$release" &&
        "$release/bin/python" -m pip install --quiet --no-cache-dir --only-binary=:all: "${REPOSITORY_ROOT}[door]" &&
        install -m 644 "$REPOSITORY_ROOT/systemd/edgeverify.service" "$REPOSITORY_ROOT/docs/pi-setup.md" "$release"
}

# The release is already in this environment, so pip adds only the extra's packages.
install_onnx_extra() {
    "$release/bin/python" -m pip install --quiet --no-cache-dir --only-binary=:all: "edgeverify[onnx]"
}

run_self_test() {
    echo "Compiling for this CPU and testing every profile. This takes several minutes."
    run_as_service_user "$release/bin/edgeverify" run --check --config "$CONFIG_FILE" --state "$STATE_DIRECTORY"
}

discard_release() {
    rm -rf "$release"
    exit_with_error "$1"
}

activate_release() {
    sync --file-system "$1" # otherwise a power cut could leave the link pointing at empty files
    install -m 644 "$1/edgeverify.service" "$UNIT_FILE"
    systemctl daemon-reload
    [[ -n $previous_release ]] || systemctl --quiet enable edgeverify
    ln -sfn "$PREFIX/current/bin/edgeverify" "$COMMAND_LINK"
    ln -sfn "$1" "$PREFIX/next"
    mv -T "$PREFIX/next" "$PREFIX/current"
    sync --file-system "$1"
}

# An inactive service stays inactive. If an active service fails to restart, the upgrade is rolled back.
upgrade_service() {
    local previous_state
    previous_state=$(systemctl show --property=ActiveState --value edgeverify)
    systemctl stop edgeverify
    activate_release "$release"
    if [[ $previous_state != inactive ]] && ! systemctl start edgeverify && [[ $previous_state == active ]]; then
        systemctl stop edgeverify
        activate_release "$previous_release"
        systemctl start edgeverify || true
        discard_release "the new release did not start, and was rolled back: see \`journalctl -u edgeverify\`"
    fi
}

remove_other_releases() {
    find "$PREFIX/releases" -mindepth 1 -maxdepth 1 ! -path "$release" -exec rm -rf {} +
    run_as_service_user find "$CACHE_DIRECTORY" -mindepth 1 -maxdepth 1 ! -newer "$release/pyvenv.cfg" -exec rm -rf {} +
}

parse_arguments "$@"
check_system
mkdir -p "$PREFIX/releases"
exec {lock_fd}<"$PREFIX"
flock --nonblock "$lock_fd" || exit_with_error "another install.sh is running: wait for it"
install_packages
create_user_and_directories

release=$PREFIX/releases/$(compute_release_id)
previous_release=$(readlink "$PREFIX/current" || true)
if [[ $release == "$previous_release" ]]; then
    activate_release "$release"
    echo "This release is already installed."
else
    build_release ||
        discard_release "the build failed, so the installation is unchanged: check the network and the free space"
    install_onnx_extra || print_warning "onnxruntime could not be installed"
    run_self_test ||
        discard_release "the self-test failed, so the installation is unchanged: fix the error above and retry"
    trap '' HUP INT # a dropped SSH connection must not leave the service stopped
    if [[ -n $previous_release ]]; then
        upgrade_service
    else
        activate_release "$release"
        systemctl start edgeverify 2>/dev/null || true # the microphone may not be set up yet
    fi
    remove_other_releases
fi

trap '' HUP INT # nor leave a model selected that has not passed the self-test
model_status=0
set_up_model "${model_arguments[@]}" || model_status=$?

if ! systemctl --quiet is-active edgeverify; then
    echo "Installed, but the door is not listening. \`journalctl -u edgeverify\` shows why; see also $CONFIG_FILE."
else
    echo "Installed, and the door is listening."
fi
[[ -n $previous_release ]] || echo "Log in again, then continue with docs/pi-setup.md."
if ((model_status)); then
    print_warning "THE MODEL WAS NOT INSTALLED, so the door keeps the model $(get_selected_model). Fix the error \
above and run this again. Without a network, use --model-file: see docs/pi-setup.md"
    ((${#model_arguments[@]} == 0)) || exit 2
fi
