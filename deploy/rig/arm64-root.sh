#!/bin/bash
# Unpack an arm64 Debian with Python, systemd, a kernel and the dependencies into DIR. Nothing is installed or run.
set -euo pipefail
root=$(realpath -m "${1:?usage: arm64-root.sh DIR}")
repository_root=$(realpath "$(dirname "$0")/../..")
apt=$root.apt

rm -rf "$root" "$apt"
mkdir -p "$apt"/{lists/partial,archives/partial} "$root"/usr/{bin,sbin,lib}
ln -s usr/bin usr/sbin usr/lib "$root"
touch "$apt/status"
# Use the host's package sources, with a separate architecture setting and package database.
cat >"$apt/apt.conf" <<END
APT { Architecture "arm64"; Architectures { "arm64"; }; Install-Recommends "false"; Sandbox::User "$(id -un)"; };
Dir::State { Lists "$apt/lists"; status "$apt/status"; };
Dir::Cache "$apt";
Acquire::Languages "none";
END
export APT_CONFIG=$apt/apt.conf

apt-get -qq update
apt-get -qq --download-only install \
    alsa-utils bash busybox-static kmod libc-bin libgomp1 libportaudio2 libstdc++6 python3 systemd
kernel=$(apt-cache depends linux-image-arm64 | awk '/Depends/ { print $2; exit }')
(cd "$apt" && apt-get -qq download "$kernel")

for package in "$apt"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" |
        tar -x -C "$root" --keep-directory-symlink --exclude=./usr/share/{doc,locale,man}
done
dpkg-deb --fsys-tarfile "$apt/$kernel"_*.deb |
    tar -x -C "$root" --keep-directory-symlink --wildcards \
        '*/vmlinuz-*' '*/sound/soundcore.ko*' '*/sound/core/snd*.ko*' '*/snd-aloop.ko*'

python=$(readlink "$root/usr/bin/python3")
python3 -m pip install --quiet --no-compile --target "$root/site" --only-binary=:all: \
    --python-version "${python#python}" --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
    --platform manylinux2014_aarch64 "${repository_root}[door,onnx]"
rm -r "$apt" "$root"/site/{bin,edgeverify*} # arm64-python.sh copies the current sources on each run
# Byte-compile natively, which is faster. The VM's archive truncates modification times, hence unchecked-hash.
python3 -m compileall -q --invalidation-mode unchecked-hash -x "/tests?/" "$root/site" "$root/usr/lib/$python"
touch "$root/.done"
