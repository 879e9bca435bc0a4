# shellcheck shell=bash
# The guest's kernel and initial RAM disk, made from the distribution's packages.
# shellcheck disable=SC2154  # checkout comes from setup.sh; suite and siw_module from scripts/guest.

# Debian 12's newer kernel, which only bookworm-security has; any Debian's own; Ubuntu's.
KERNEL_METAPACKAGES=(linux-image-6.12-amd64 linux-image-amd64 linux-image-generic)
KERNEL_MODULES=(virtio_pci virtio_console virtio_net 9pnet_virtio 9p overlay veth bridge dummy 8021q
  sch_netem sch_tbf tun rdma_rxe rdma_ucm ib_uverbs)
# The checksums of Soft-RoCE and Soft-iWARP, on kernels that still have them as modules.
OPTIONAL_KERNEL_MODULES=(crc32_generic crc32c_generic libcrc32c)

versioned_kernel_dependencies() {
  apt-cache depends "$@" 2>/dev/null |
    awk '$1 == "Depends:" && $2 ~ /^linux-(image|base|binary|modules|modules-extra)-[0-9]/ {print $2}'
}

# Prints the packages that hold the first kernel on offer and its modules.
kernel_packages() {
  local metapackage direct
  for metapackage in "${KERNEL_METAPACKAGES[@]}"; do
    mapfile -t direct < <(LC_ALL=C versioned_kernel_dependencies "$metapackage")
    ((${#direct[@]})) || continue
    { printf '%s\n' "${direct[@]}" && LC_ALL=C versioned_kernel_dependencies "${direct[@]}"; } |
      sort -u
    return
  done
}

# Points apt at that suite alone, on this machine's Debian mirror, with its state in this directory.
switch_to_suite() {
  local mirror
  # shellcheck disable=SC2016  # apt expands it.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] || die "apt knows no Debian mirror here, so it cannot fetch from $suite"
  mkdir -p apt/lists/partial apt/cache/archives/partial apt/none
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
    >apt/sources.list
  printf '%s "%s";\n' Dir::Etc::SourceList "$PWD/apt/sources.list" \
    Dir::Etc::SourceParts "$PWD/apt/none" Dir::State::Lists "$PWD/apt/lists" \
    Dir::Cache "$PWD/apt/cache" APT::Sandbox::User "$(id -un)" >apt/apt.conf
  export APT_CONFIG=$PWD/apt/apt.conf
  KERNEL_METAPACKAGES=(linux-image-amd64)
  apt-get -q update --error-on=any >apt/update.log 2>&1 ||
    die "apt cannot read the suite $suite: $(tail -n 3 apt/update.log)"
}

download_kernel() {
  local packages
  mapfile -t packages < <(kernel_packages)
  ((${#packages[@]})) && apt-get download "${packages[@]}" >download.log 2>&1
}

# Copies the modules out of ./root into ./ramdisk/modules, named so that they sort in load order.
collect_modules() {
  local version=$1 path name count=0
  depmod -b root "$version"
  modprobe -C /dev/null -d root -S "$version" --show-depends -a "${OPTIONAL_KERNEL_MODULES[@]}" \
    >modules.list 2>/dev/null || true
  modprobe -C /dev/null -d root -S "$version" --show-depends -a "${KERNEL_MODULES[@]}" \
    >>modules.list || die "kernel $version lacks a module that the guest needs"
  mkdir -p ramdisk/modules
  while read -r path; do
    name=${path##*/}
    printf -v name 'ramdisk/modules/%03d-%s.ko' $((count++)) "${name%%.ko*}"
    path=root/lib/modules/${path##*/lib/modules/}
    case $path in
      *.xz) xz -dc "$path" ;;
      *.zst) zstd -qdc "$path" ;;
      *) cat "$path" ;;
    esac >"$name"
  done < <(sed -n 's/^insmod //p' modules.list | awk '!seen[$0]++')
}

pack_directory() { (cd "$1" && find . | busybox cpio -o -H newc 2>/dev/null); }

# build_kernel_image DIRECTORY: the directory appears whole or not at all.
build_kernel_image() (
  local image=$1 package kernel version
  work=$(mktemp -d "$image.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  command -v apt-get >/dev/null || die "the guest's kernel comes from apt, which is missing here"
  step "Fetching the guest's kernel (once)"
  [[ -z $suite ]] || switch_to_suite
  if ! download_kernel; then
    [[ -n $suite ]] || update_package_lists
    if ! download_kernel; then
      cat download.log >&2 2>/dev/null || true
      die "apt could not fetch a kernel; tried ${KERNEL_METAPACKAGES[*]}"
    fi
  fi
  for package in *.deb; do dpkg -x "$package" root; done
  [[ -e root/lib ]] || ln -s usr/lib root/lib
  kernel=$(find root -type f -name 'vmlinuz*' -print -quit)
  [[ -n $kernel ]] || die "the kernel package holds no vmlinuz"
  version=$(basename root/lib/modules/*)
  [[ $version == 6.12.* || -n $suite ]] ||
    step "The guest gets Linux $version, but the tests are known to pass on 6.12; see docs/guest.md"
  collect_modules "$version"
  mkdir image
  cp "$kernel" image/vmlinuz
  echo "$version" >image/version
  pack_directory ramdisk >image/modules.cpio
  mv -T image "$image" 2>/dev/null || [[ -d $image ]]
)

# add_siw_module RAMDISK VERSION: it loads last.
add_siw_module() {
  local built_for
  built_for=$(modinfo -F vermagic "$(readlink -f "$siw_module")" 2>/dev/null) || true
  [[ ${built_for%% *} == "$2" ]] ||
    die "$siw_module is not a module for Linux $2; build it with that kernel's headers"
  install -D "$siw_module" "$1/modules/999-siw.ko"
}

# prepare_image DIRECTORY: puts vmlinuz and initrd there. Only the kernel's part is cached.
prepare_image() {
  local target=$1 cache=${XDG_CACHE_HOME:-$HOME/.cache}/lazyverbs recipe image
  recipe=$(cat "${BASH_SOURCE[0]}" /etc/os-release | sha256sum)
  mkdir -p "$cache" || die "cannot create $cache; set XDG_CACHE_HOME to a writable directory"
  image=$(readlink -f "$cache")/kernel-${suite:+$suite-}${recipe:0:12}
  [[ -d $image ]] || build_kernel_image "$image"

  rm -rf "$target/ramdisk"
  mkdir -p "$target/ramdisk/bin"
  cp /bin/busybox "$target/ramdisk/bin/"
  cp -r "$checkout/scripts/lib/guest/inside" "$target/ramdisk/"
  chmod +x "$target/ramdisk/inside/"*
  cp "$image/version" "$target/version"
  [[ -z $siw_module ]] || add_siw_module "$target/ramdisk" "$(<"$image/version")"
  ln -s inside/init "$target/ramdisk/init"
  { cat "$image/modules.cpio" && pack_directory "$target/ramdisk"; } >"$target/initrd"
  rm -rf "$target/ramdisk"
  ln -sf "$image/vmlinuz" "$target/vmlinuz"
}
