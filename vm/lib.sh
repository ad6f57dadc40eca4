# shellcheck shell=bash
# The cached parts of a guest. Needs scripts/lib.sh.
#
# A series is one of Debian's, such as 6.12 or, with a flavour other than amd64, 7.3-arm64; or the
# name of a configuration in vm/configs/.

# The kernel that the module is built for.
export MODULE_KERNEL=7.3

# Kernels that the module can be built for: Debian's with Rust, and ours.
has_rust() { [[ $1 != 6.* ]]; }

is_built_here() { [[ $1 == debug || $1 == clang ]]; }

is_arm64() { [[ $1 == *-arm64* ]]; }

# kbuild_settings SERIES: prints what Kbuild needs in its environment for that kernel.
kbuild_settings() {
    ! is_built_here "$1" || echo LLVM=1
    ! is_arm64 "$1" || printf '%s\n' ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
}

build_kernel() {
    prepare_kernel "$MODULE_KERNEL"
    "$PROJECT/scripts/make-tree" clang
    step "kernel-$1" \
        "$(step_key "kernel-$MODULE_KERNEL-rust")-$(digest "$PROJECT"/vm/{build-kernel,configs/{base,"$1"}.config})" \
        "Building the $1 kernel (up to 45 CPU-minutes)" \
        inside clang vm/build-kernel "$1" "/cache/kernels/$MODULE_KERNEL/build.source"
}

fetch_kernel() {
    if is_built_here "$1"; then
        build_kernel "$1"
        return
    fi
    # Debian 12 has the first two, and Debian 13's backports the others.
    local tree=guest
    [[ ${1%%-*} != 6.1 && ${1%%-*} != 6.12 ]] || tree=tools
    "$PROJECT/scripts/make-tree" "$tree"
    step "kernel-$1" "$(digest "$PROJECT/vm/fetch-kernel")" "Fetching Debian's $1 kernel" \
        inside "$tree" vm/fetch-kernel "$1"
}

# prepare_kernel SERIES: makes /cache/kernels/SERIES/build, which the module is built against.
prepare_kernel() {
    fetch_kernel "$1"
    ! is_built_here "$1" || return 0
    local kernel=/cache/kernels/$1 release settings
    mapfile -t settings < <(kbuild_settings "$1")
    release=$(<"$CACHE/kernels/$1/release")
    step "kernel-$1-rust" "$(step_key "kernel-$1")-$release-$(step_key tree-guest)" \
        "Generating the Rust metadata of kernel $release (about 3 minutes)" \
        inside guest env "${settings[@]}" scripts/prepare-kernel "$kernel/unpacked/usr/src/linux-source-${1%%-*}.tar.xz" \
        "$kernel/unpacked/usr/src/linux-headers-$release" "$kernel/build"
}

pack_guest() {
    local tree=guest
    ! is_arm64 "$1" || tree=guest-arm64
    "$PROJECT/scripts/make-tree" "$tree"
    fetch_kernel "$1"
    step "kernel-$1-images" \
        "$(step_key "kernel-$1")-$(digest "$PROJECT"/vm/{pack-kernel,initramfs-init} "$CACHE/kernels/$1/release")" \
        "Packing the $1 kernel's modules" inside guest vm/pack-kernel "$1" "$tree"
    step "$tree-image" "$(step_key "tree-$tree")" "Packing the guests' root" \
        inside guest mkfs.erofs --quiet --all-root -b 4096 "/cache/$tree.erofs" "/cache/trees/$tree"
}

# /dev/kvm can open and still be unable to run a guest. Without a root filesystem the kernel
# panics and QEMU exits within seconds, unless KVM hangs.
probe_kvm() {
    if inside guest timeout --kill-after=2 10 qemu-system-x86_64 -accel kvm -cpu host -smp 2 -m 512M \
        -nodefaults -display none -no-reboot -serial stdio -kernel "/cache/kernels/$1/vmlinuz" \
        -append "console=ttyS0 quiet panic=-1" | grep 'Unable to mount root'; then
        echo kvm >"$CACHE/accelerator"
    else
        echo tcg >"$CACHE/accelerator"
    fi
}

# accelerator SERIES: prints kvm if that works here, else tcg.
accelerator() {
    if [[ ! -w /dev/kvm ]] || is_arm64 "$1"; then
        echo tcg
        return
    fi
    step accelerator "$(uname -nr)" "Trying KVM" probe_kvm "$1"
    cat "$CACHE/accelerator"
}
