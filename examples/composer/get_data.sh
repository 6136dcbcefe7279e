#!/bin/sh
# Fills data/ with the MIDI music of two games, from Debian, and with generated tunes. It installs nothing.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
(cd "$scratch" && apt-get download openttd-openmsx simutrans-data && for deb in *.deb; do dpkg-deb -x "$deb" .; done)
mkdir -p data/games/openttd data/games/simutrans
cp "$scratch"/usr/share/games/openttd/baseset/openmsx/*.mid data/games/openttd/
cp "$scratch"/usr/share/doc/openttd-openmsx/copyright data/games/openttd/
cp "$scratch"/usr/share/games/simutrans/music/*.mid data/games/simutrans/
cp "$scratch"/usr/share/doc/simutrans-data/copyright data/games/simutrans/
[ -d data/tunes ] || dalsegno init composer data/tunes
