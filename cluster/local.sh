#!/usr/bin/env bash
# Start or stop a one-machine Ray cluster for `ray job submit`. It listens on loopback only.
set -euo pipefail

cd "$(dirname "$0")/.."  # a job without --working-dir runs where Ray was started

case "${1:-start}" in
start)
    [[ -x .venv/bin/imgcls ]] || make install
    export PATH="$PWD/.venv/bin:$PATH"
    export IMGCLS_RESULTS="${IMGCLS_RESULTS:-$PWD/results}"
    [[ -n "${RAY_AUTH_TOKEN:-}" ]] || ray get-auth-token --generate >/dev/null 2>&1
    python -m imgcls.runtime.private start --head --node-ip-address 127.0.0.1 \
        --disable-usage-stats "${@:2}" >/dev/null
    echo "Dashboard: http://127.0.0.1:8265 (its token: ray get-auth-token)"
    echo "Next: source .venv/bin/activate; ray job submit -- python jobs/tune_bridge.py"
    ;;
stop)
    .venv/bin/ray stop
    ;;
*)
    echo "Usage: $0 start [ray start options] | stop" >&2
    exit 2
    ;;
esac
