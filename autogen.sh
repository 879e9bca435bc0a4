#!/bin/sh
# Generates ./configure in a checkout. A release tarball already has it.
set -eu
cd "$(dirname "$0")"

need() {
  command -v "$1" >/dev/null && return
  echo "autogen.sh: $1 is missing: install the package $2" >&2
  exit 1
}
need autoreconf autoconf
need automake automake
need libtoolize libtool
need pkg-config pkg-config

mkdir -p m4
autoreconf --install
