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
