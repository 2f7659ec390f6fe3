#!/bin/bash
# Build a minimal Debian in DIR, with local copies of the packages and wheels that install.sh requires. Needs root.
set -euo pipefail
root=$(realpath -m "${1:?usage: container-root.sh DIR}")
repository_root=$(realpath "$(dirname "$0")/../..")

rm -rf "$root"
debootstrap --variant=minbase --include=systemd,dbus,python3 trixie "$root" >/dev/null # the base of Raspberry Pi OS

# The container has no network, so apt and pip install from local directories.
mkdir -p "$root"/srv/debs/partial
read -ra packages < <(sed -n 's/^PACKAGES=(\(.*\))$/\1/p' "$repository_root/deploy/install.sh")
apt=(apt-get -qq -o Dir="$root" -o Dir::State::status="$root/var/lib/dpkg/status" -o APT::Sandbox::User=root)
"${apt[@]}" update
"${apt[@]}" --download-only --no-install-recommends -o Dir::Cache::archives="$root/srv/debs" install "${packages[@]}"
(cd "$root/srv/debs" && dpkg-scanpackages . >Packages)
echo "deb [trusted=yes] file:/srv/debs ./" >"$root/etc/apt/sources.list"

python=$(readlink "$root/usr/bin/python3")
python3 -m pip download --quiet --only-binary=:all: --python-version "${python#python}" --dest "$root/srv/wheels" \
    hatchling "${repository_root}[door,onnx]"
printf '[global]\nno-index = true\nfind-links = /srv/wheels\n' >"$root/etc/pip.conf"
touch "$root/.done"
