# shellcheck shell=bash
# The MPI libraries that the distribution lacks, from conda-forge.

# provide_package VARIABLE PACKAGE VERSION: exports the installation's directory under that name,
# unless it is set already. Fails if there is none and micromamba is missing.
provide_package() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/lazyverbs/$2$3
  [[ -z ${!1-} ]] || return 0
  if [[ ! -e $prefix/complete ]]; then
    command -v micromamba >/dev/null || return
    step "Installing $2 $3 into $prefix"
    mkdir -p "${prefix%/*}"
    rm -rf "$prefix"
    quietly "$prefix.log" micromamba create -y -p "$prefix" -c conda-forge "$2=$3"
    touch "$prefix/complete"
  fi
  export "$1=$prefix"
}

# build_mpi_check PREFIX PROGRAM
build_mpi_check() {
  step "Building ${2#"${checkout:?}/"}"
  # These wrappers look for conda's own compiler, and MPICH's sets no run path.
  quietly "$2.log" env OMPI_CC="${CC:-cc}" MPICH_CC="${CC:-cc}" "$1/bin/mpicc" -O2 -pthread \
    -Wl,-rpath,"$1/lib" -o "$2" "$checkout"/examples/mpi_check/*.c
}
