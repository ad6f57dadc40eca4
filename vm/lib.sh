# shellcheck shell=bash
# The cached parts of a guest. Needs scripts/lib.sh.

# The kernel that the module is built for.
export MODULE_KERNEL=7.3

# Kernels that the module can be built for: Debian's with Rust, and ours.
has_rust() { [[ $1 != 6.* ]]; }

build_debug_kernel() {
    prepare_kernel "$MODULE_KERNEL"
    "$PROJECT/scripts/make-tree" clang
    step kernel-debug \
        "$(step_key "kernel-$MODULE_KERNEL-rust")-$(digest "$PROJECT"/vm/{build-debug-kernel,debug.config})" \
        "Building the debug kernel (about 45 CPU-minutes)" \
        inside clang vm/build-debug-kernel "/cache/kernels/$MODULE_KERNEL/build.source"
}

fetch_kernel() {
    if [[ $1 == debug ]]; then
        build_debug_kernel
        return
    fi
    # Debian 12 has the first two, and Debian 13's backports the others.
    local tree=guest
    [[ $1 != 6.1 && $1 != 6.12 ]] || tree=tools
    "$PROJECT/scripts/make-tree" "$tree"
    step "kernel-$1" "$(digest "$PROJECT/vm/fetch-kernel")" "Fetching Debian's $1 kernel" \
        inside "$tree" vm/fetch-kernel "$1"
}

# prepare_kernel SERIES: makes /cache/kernels/SERIES/build, which the module is built against.
prepare_kernel() {
    fetch_kernel "$1"
    [[ $1 != debug ]] || return 0
    local kernel=/cache/kernels/$1 release
    release=$(<"$CACHE/kernels/$1/release")
    step "kernel-$1-rust" "$(step_key "kernel-$1")-$release-$(step_key tree-guest)" \
        "Generating the Rust metadata of kernel $release (about 3 minutes)" \
        inside guest scripts/prepare-kernel "$kernel/unpacked/usr/src/linux-source-$1.tar.xz" \
        "$kernel/unpacked/usr/src/linux-headers-$release" "$kernel/build"
}

pack_guest() {
    "$PROJECT/scripts/make-tree" guest
    fetch_kernel "$1"
    step "kernel-$1-images" \
        "$(step_key "kernel-$1")-$(digest "$PROJECT"/vm/{pack-kernel,initramfs-init} "$CACHE/kernels/$1/release")" \
        "Packing the $1 kernel's modules" inside guest vm/pack-kernel "$1"
    step root-image "$(step_key tree-guest)" "Packing the guests' root" \
        inside guest mkfs.erofs --quiet --all-root -b 4096 /cache/root.erofs /cache/trees/guest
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
    if [[ ! -w /dev/kvm ]]; then
        echo tcg
        return
    fi
    step accelerator "$(uname -nr)" "Trying KVM" probe_kvm "$1"
    cat "$CACHE/accelerator"
}
