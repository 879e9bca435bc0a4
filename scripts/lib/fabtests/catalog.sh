# shellcheck shell=bash
# The tests that scripts/fabtests knows. A test's name is "SET COMMAND".
# The find_ functions set a variable, because a subshell is slow under emulation.
# shellcheck disable=SC2034  # Those variables are for the scripts that source this file.
# shellcheck disable=SC2053  # The tables hold patterns.

shopt -s extglob
catalog=${checkout:?}/scripts/lib/fabtests

# upstream_set BIN ARRAY SET: the entries of one array of runfabtests.sh.
upstream_set() {
  sed -n "/^$2=(/,/^)/s/^[[:space:]]*\"\(.*\)\"[[:space:]]*\$/$3 \1/p" "$1/runfabtests.sh" |
    grep . || die "$1/runfabtests.sh has no list named $2"
}

# list_tests BIN PATTERN
list_tests() {
  local test file all
  all=$(
    upstream_set "$1" unit_tests unit
    upstream_set "$1" neg_unit_tests unit-negative
    upstream_set "$1" functional_tests functional
    upstream_set "$1" short_tests short
    # fabtests 1.17 has none.
    ! grep -q '^threaded_tests=' "$1/runfabtests.sh" || upstream_set "$1" threaded_tests threaded
    for file in "$catalog"/ubertest/*; do echo "ubertest fi_ubertest ${file##*/}"; done
  ) || exit
  while read -r test; do
    [[ $test != $2 ]] || echo "$test"
  done <<<"$all"
}

# find_stem TEST: sets stem, the name of its files.
find_stem() { stem=${1//[^[:alnum:]-]/_}; }

# find_options TEST: sets options, from the first line of the table `sizes` that matches.
find_options() {
  local glob
  while IFS='|' read -r glob options; do
    options=${options# }
    [[ $glob == @(|'#'*) || ${1#* } != ${glob%%+( )} ]] || return 0
  done <"$catalog/sizes"
  options=''
}

# find_exclusion PROVIDER TEST: sets reason, which is empty if the test is to run.
find_exclusion() {
  local scope glob network=$1
  [[ $1 != lazyverbs || -z ${LAZYVERBS_GUEST_SIW-} ]] || network=iwarp
  while IFS='|' read -r scope glob reason; do
    glob=${glob# } reason=${reason# }
    [[ ${scope%%+( )} != @(both|"$1"|"$network") || ${2#* } != ${glob%%+( )} ]] || return 0
  done <"$catalog/exclusions"
  reason=''
}
