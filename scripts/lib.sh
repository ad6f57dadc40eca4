# shellcheck shell=bash
# What every script shares: where things are, messages, and cached steps.

PROJECT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${IOTRACER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/iotracer}
mkdir -p "$CACHE/steps"
CACHE=$(cd "$CACHE" && pwd)
export PROJECT CACHE

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo --preserve-env=http_proxy,https_proxy "$@"
    else
        die "'$*' needs root and sudo is not installed"
    fi
}

# digest FILE...: a short hash of the files' contents.
digest() { cat "$@" | sha256sum | cut -c1-16; }

# step_key NAME: the key that step NAME was last made for, if any.
step_key() { cat "$CACHE/steps/$1.key" 2>/dev/null || true; }

# step NAME KEY DESCRIPTION COMMAND...
#
# Runs COMMAND unless it has already succeeded for KEY. Its output goes to a log, whose end is
# shown if it fails. Concurrent callers wait for each other.
step() {
    [[ $(step_key "$1") == "$2" ]] && return
    (
        flock 9
        [[ $(step_key "$1") == "$2" ]] && exit
        rm -f "$CACHE/steps/$1.key"
        say "$3"
        began=$SECONDS
        # The step stays in the foreground so that Ctrl-C reaches it and sudo can prompt.
        exec 8> >(show_progress "$CACHE/steps/$1.log" 9>&-)
        set +e
        (
            set -e
            "${@:4}"
        ) >"$CACHE/steps/$1.log" 2>&1 8>&- 9>&- </dev/null
        outcome=$?
        exec 8>&-
        if ((outcome != 0)); then
            tail -n 25 "$CACHE/steps/$1.log" >&2
            die "that step failed; its whole output is in $CACHE/steps/$1.log"
        fi
        printf '    done in %d s\n' $((SECONDS - began)) >&2
        echo "$2" >"$CACHE/steps/$1.key"
    ) 9>"$CACHE/steps/$1.lock"
}

# show_progress LOG: prints LOG's last line every 20 seconds until standard input is closed.
show_progress() {
    local start=$SECONDS
    while read -r -t 20 || (($? > 128)); do
        printf '    %3d s  %.90s\n' $((SECONDS - start)) "$(tail -n 1 "$1" | tr -cd '[:print:]')" >&2
    done
}

# programs_for ARCH: the directory in the checkout that scripts/build puts that architecture's programs in.
programs_for() {
    if [[ $1 == arm64* ]]; then echo target/tree/aarch64-unknown-linux-gnu/release; else echo target/tree/release; fi
}

# inside TREE COMMAND...: see scripts/enter.
inside() { "$PROJECT/scripts/enter" "$@"; }
