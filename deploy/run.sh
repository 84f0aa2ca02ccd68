#!/bin/sh
# What `make run` does after the build: pull, serve on a socket of its own, answer, stop. A model
# that cannot chat continues the prompt.
#
#   [MODEL=ID|FOLDER] [PROMPT=TEXT] deploy/run.sh [BUILD_FOLDER]
set -eu

build=${1:-build}
model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}

case $model in
/* | .*) ;; # a path, which the daemon judges
*) [ -d "$model" ] || "$build/tensorctl" pull -- "$model" >/dev/null ;;
esac

# Not under TMPDIR, which may be too long for a socket's path.
folder=$(mktemp -d /tmp/tensord-run.XXXXXX)
address=unix:$folder/socket
daemon=

stop() {
    if [ -n "$daemon" ]; then
        kill "$daemon" 2>/dev/null || true
        wait "$daemon" || true
    fi
    rm -rf "$folder"
}
trap stop EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

"$build/tensord" --model "$model" --listen "$address" &
daemon=$!

# Each try waits a moment for the socket, and then for the model. A daemon that gives up says why.
until "$build/tensorctl" info --address "$address" >/dev/null 2>"$folder/failure"; do
    if ! kill -0 "$daemon" 2>/dev/null; then
        exit 1
    fi
    tries=$((${tries:-0} + 1))
    if [ "$tries" -ge 60 ]; then
        cat "$folder/failure" >&2
        exit 1
    fi
done

echo >&2
export TENSORD_ADDRESS="$address"
if "$build/tensorctl" tokenize --chat '[{"role": "user", "content": "Hi"}]' >/dev/null 2>&1; then
    prompt=${PROMPT-Why is the sky blue? Answer briefly.}
    printf '> %s\n\n' "$prompt" >&2
    # A small model rambles at a temperature of 1.
    printf %s "$prompt" | "$build/tensorctl" chat --temperature 0.3 --max-tokens 1024
else
    printf %s "${PROMPT-Once upon a time}" | "$build/tensorctl" generate --raw --echo
fi
