#!/bin/sh
# Fills data/ with Asterisk's telephone prompts in three languages (CC BY-SA 3.0), from Debian. It installs nothing.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p data
for language in en es fr; do
    [ -d "data/$language" ] && continue
    (cd "$scratch" && apt-get download "asterisk-core-sounds-$language-wav" && dpkg-deb -x ./*-"$language"-wav*.deb .)
    mv "$scratch"/usr/share/asterisk/sounds/"$language"_* "data/$language"
done
