# shellcheck shell=bash
# The environment that a libfabric program needs to run over one provider.

# select_limits_for NAME: sets $as_user. Only lazyverbs makes do with the default locked memory.
select_limits_for() {
  as_user=("${as_user[0]}")
  [[ $1 == lazyverbs ]] || as_user+=(--unlimited-memlock)
}

# select_provider NAME [TREE]: exports it. lazyverbs comes from the build tree TREE; by default from
# FI_PROVIDER_PATH if that is set, and else from build/release.
select_provider() {
  export FI_PROVIDER=$1
  select_limits_for "$1"

  case $1 in
    lazyverbs | 'lazyverbs;'*)
      [[ $1 == lazyverbs ]] || export FI_LAZYVERBS_LAYERING=1
      if [[ -n ${2-} || -z ${FI_PROVIDER_PATH-} ]]; then
        export FI_PROVIDER_PATH=${2:-${checkout:?}/build/release}/.libs
        [[ -f $FI_PROVIDER_PATH/liblazyverbs-fi.so ]] ||
          die "$FI_PROVIDER_PATH has no liblazyverbs-fi.so; build it, as scripts/demo does"
      fi
      # libfabric 1.17's own verbs provider opens every device as it loads, whatever FI_PROVIDER
      # says. An invalid setting makes it give up before that.
      export FI_VERBS_TX_SIZE=${FI_VERBS_TX_SIZE:--1}
      ;;
    verbs*)
      # By default ofi_rxm asks for a larger completion queue than Soft-RoCE has.
      export FI_UNIVERSE_SIZE=${FI_UNIVERSE_SIZE:-32}
      ;;
  esac
}
