# shellcheck shell=bash
# What the benchmarks that run in a guest share.

[[ -e /opt/iotracer/vm ]] || { echo "Run this with 'make bench'." >&2 && exit 2; }

# start SIGN COMMAND...: starts a tracer, and returns once it has said SIGN in /tmp/said.
start() {
    : >/tmp/said
    "${@:2}" >>/tmp/said 2>&1 &
    tracer=$!
    until grep -q "$1" /tmp/said; do
        kill -0 "$tracer" || { cat /tmp/said && exit 1; }
        sleep 0.5
    done
    sleep 1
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

# Makes /mnt/watched/f and /mnt/others/f on a disk in memory, for /tmp/reader.
set_up_reads() {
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

# per_call CALLS FILE [direct]: the difference between the cheapest long run and the cheapest short one,
# each with time for the tracer to catch up.
per_call() {
    local -A least
    local many=$1 calls start cost
    for calls in {100,$((many + 100))}{,,}; do
        start=$(busy)
        "${wrapper[@]}" /tmp/reader "$2" "$calls" "${@:3}"
        sleep 0.6
        cost=$(($(busy) - start))
        ((cost >= ${least[$calls]:-cost + 1})) || least[$calls]=$cost
    done
    echo $(((least[$((many + 100))] - least[100]) / many))
}
