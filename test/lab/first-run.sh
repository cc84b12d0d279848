#!/bin/sh
# Runs `npm ci` in a new checkout. On Node 20 that compiles SQLite, since better-sqlite3 has no binary for it.
set -eu
[ ! -d node_modules/.bin ] || exit 0

missing=
for program in g++ make python3; do command -v $program >/dev/null || missing="$missing $program"; done
if [ -n "$missing" ]; then
  echo "Installing with apt, to compile SQLite:$missing"
  [ "$(id -u)" = 0 ] || sudo=sudo
  # shellcheck disable=SC2086
  ${sudo:-} sh test/lab/apt-install.sh $missing >/dev/null
fi
echo 'Installing the npm packages'
npm ci
