# shellcheck shell=bash
# What the benchmarks that run in a guest share.

[[ -e /opt/iotracer/vm ]] || { echo "Run this with 'make bench'." >&2 && exit 2; }

# start SIGN COMMAND...: starts a tracer, and returns `settle` seconds after it has said SIGN in /tmp/said.
start() {
    : >/tmp/said
    "${@:2}" >>/tmp/said 2>&1 &
    tracer=$!
    until grep -q "$1" /tmp/said; do
        kill -0 "$tracer" || { cat /tmp/said && exit 1; }
        sleep 0.5
    done
    sleep "${settle:-1}"
}

# record BACKEND PATH...
record() { start ^Recording iotracectl record --backend "$1" --force -o /tmp/trace "${@:2}"; }

stop() {
    [[ ${tracer:-} ]] || return 0
    kill "$tracer"
    wait "$tracer" || true
    tracer=
}

# Fails if the last recording lost anything but what the kernel skipped, which no tracer can prevent.
check_losses() {
    grep -qE 'none lost|LOST \(skipped(, unpaired)?\)$' /tmp/said && return
    echo "events were lost, so the figures do not count: $(tail -n 1 /tmp/said)" >&2
    exit 1
}

# For a guest with --icount, where waiting takes no time: eBPF is measured after the minute for which it
# has its spare programs on trial.
measure_steady_state() { settle=63; }

# Makes /mnt/watched/f and /mnt/others/f on a disk in memory, for /tmp/reader.
set_up_reads() {
    measure_steady_state
    modprobe null_blk memory_backed=1 gb=1 irqmode=0
    mkfs.ext4 -q -E lazy_itable_init=0,nodiscard /dev/nullb0
    mount -o noatime /dev/nullb0 /mnt
    mkdir /mnt/watched /mnt/others
    head -c 4M /dev/zero | tee /mnt/watched/f >/mnt/others/f
    # Its sampling of memory would add to every figure's noise.
    echo N 2>/dev/null >/sys/module/damon_stat/parameters/enabled || true
    cp /share/reader /tmp/
    insmod /opt/iotracer/iotracer.ko
}

# What per_call runs the reader under.
wrapper=()

# The time that all tasks have run.
busy() { awk '$1 == "cpu0" { print $8 }' /proc/schedstat; }

# per_call CALLS FILE [MODE]: the instructions of one, as `reader` measures them.
per_call() { "${wrapper[@]}" /tmp/reader "$2" "$1" "${@:3}"; }
