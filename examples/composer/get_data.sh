#!/bin/sh
# Fetches the MIDI music of two games from Debian into data/. It installs nothing.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
(cd "$scratch" && apt-get download openttd-openmsx simutrans-data && for deb in *.deb; do dpkg-deb -x "$deb" .; done)
mkdir -p data/openttd data/simutrans
cp "$scratch"/usr/share/games/openttd/baseset/openmsx/*.mid data/openttd/
cp "$scratch"/usr/share/doc/openttd-openmsx/copyright data/openttd/
cp "$scratch"/usr/share/games/simutrans/music/*.mid data/simutrans/
cp "$scratch"/usr/share/doc/simutrans-data/copyright data/simutrans/
