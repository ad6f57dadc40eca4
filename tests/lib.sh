# shellcheck shell=bash
# Guests side by side. Needs scripts/lib.sh.

failures=$(mktemp)
trap 'rm -f "$failures"' EXIT

# How many run at once. An emulated guest does not keep a core busy all the time.
room=$(($(nproc) + 1))

# start_run NAME COMMAND...: runs it once there is room, and marks each line of its output with NAME.
start_run() {
    while (($(jobs -rp | wc -l) >= room)); do wait -n; done
    { "${@:2}" 2>&1 | sed -u "s|^|[$1] |" || echo "$1" >>"$failures"; } &
}

finish_runs() {
    wait
    [[ ! -s $failures ]] || die "failed: $(paste -sd' ' "$failures")"
}
