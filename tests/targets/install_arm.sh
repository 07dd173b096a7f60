#!/usr/bin/env bash
# Unpacks Debian's Python for arm64 into a folder, with our requirements: install_arm.sh PYTHON FOLDER
# PYTHON is one that has them, so that both sides use the same versions. Only QEMU is installed.
set -euo pipefail
python=$1 root=$(realpath -m "$2")
command -v qemu-aarch64 >/dev/null ||
    { apt-get update -qq && apt-get install -qq -y --no-install-recommends qemu-user; }

rm -rf "$root.part"
mkdir -p "$root.part"/apt/{lists,archives}/partial
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
    -o Dir::State="$root.part/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$root.part/apt")
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
for package in "$root.part"/apt/archives/*.deb; do
    dpkg --extract "$package" "$root.part"
done
rm -r "$root.part/apt"
# Where Debian keeps everything under /usr, the loader is still sought in /lib.
[ -e "$root.part/lib" ] || ln -s usr/lib "$root.part/lib"

version=$(readlink "$root.part/usr/bin/python3")
"$python" -m pip freeze | grep -iE '^(numpy|llvmlite|ml.dtypes)==' >"$root.part/versions.txt"
"$python" -m pip install --quiet --target "$root.part/usr/lib/python3/dist-packages" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: \
    --python-version "${version#python}" --constraint "$root.part/versions.txt" \
    numpy llvmlite ml_dtypes attrs chardet rich scipy threadpoolctl typing-extensions pytest hypothesis
# Parsing is slow under emulation. This helps wherever the two Pythons are of one version.
"$python" -m compileall -qq "$root.part/usr/lib/$version" || true
rm -rf "$root"
mv "$root.part" "$root"
