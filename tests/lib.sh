# shellcheck shell=bash
# Guests side by side. Needs scripts/lib.sh.

# It has the output of each run under its name, and the names of those that failed in .failed.
outputs=$(mktemp -d)
trap 'rm -rf "$outputs"' EXIT

# How many run at once. An emulated guest does not keep a core busy all the time.
room=$(($(nproc) + 1))

# start_run NAME COMMAND...: runs it once there is room, and marks each line of its output with NAME.
start_run() {
    while (($(jobs -rp | wc -l) >= room)); do wait -n; done
    { "${@:2}" 2>&1 | sed -u "s|^|[$1] |" | tee "$outputs/$1" || echo "$1" >>"$outputs/.failed"; } &
}

# Repeats why each run failed, which the others' output has buried.
finish_runs() {
    local name
    wait
    [[ -e $outputs/.failed ]] || return 0
    while read -r name; do
        grep -m 3 -B 1 -A 4 ' panicked at ' "$outputs/$name" | cut -c 1-400 || true
        tail -n 12 "$outputs/$name" | cut -c 1-400
    done <"$outputs/.failed"
    die "failed: $(paste -sd' ' "$outputs/.failed")"
}
