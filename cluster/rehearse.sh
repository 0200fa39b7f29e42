#!/usr/bin/env bash
# Rehearse a real cluster on one Linux machine, as root: a head, two workers and an S3 server, each
# in its own network and mount namespace. The workers cannot see the checkout or each other's files.
# It checks that a folder only the head sees is refused. Then it submits the bridge job, kills a
# worker while a network trains across both, and checks that the pulled model gives the report's score.
# With that worker replaced, it trains again --after a correction, and tiles large photos on both.
#
# Needs iproute2, and SeaweedFS's `weed` on PATH (conda-forge: seaweedfs).
set -euo pipefail
cd "$(dirname "$0")/.."
command -v weed >/dev/null || { echo "weed (SeaweedFS) is not on PATH." >&2; exit 2; }

checkout=$PWD
work=$(mktemp -d /var/tmp/imgcls-rehearsal.XXXXXX)
prefix=imgcls$$
declare -A address=([s3]=10.77.0.1 [head]=10.77.0.2 [worker1]=10.77.0.3 [worker2]=10.77.0.4)

export PATH="$checkout/.venv/bin:$PATH"
export AWS_ENDPOINT_URL=http://${address[s3]}:8333 AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=rehearsal AWS_SECRET_ACCESS_KEY=$RANDOM$RANDOM$RANDOM
export IMGCLS_DATA=s3://imgcls/photos IMGCLS_RESULTS=s3://imgcls/results IMGCLS_CACHE=s3://imgcls/cache
export IMGCLS_BUDGET=${IMGCLS_BUDGET:-7m}
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN

on() { ip netns exec "$prefix-$1" "${@:2}"; }
power_off() { ip netns pids "$prefix-$1" 2>/dev/null | xargs -r kill -9 2>/dev/null || true; }
clean_up() {
    for host in "${!address[@]}" switch; do
        power_off "$host"
        ip netns delete "$prefix-$host" 2>/dev/null || true
    done
    rm -rf "$work"
}
trap clean_up EXIT

python tests/cluster/rehearsal.py fetch-weights  # the namespaces have no route out
export HF_HUB_OFFLINE=1

ip netns add "$prefix-switch"
on switch ip link add name hub up type bridge
for host in "${!address[@]}"; do
    ip netns add "$prefix-$host"
    on switch ip link add name "$host" up master hub type veth peer name eth0 netns "$prefix-$host"
    on "$host" ip address add "${address[$host]}/24" dev eth0
    on "$host" ip link set eth0 up
    on "$host" ip link set lo up
done

mkdir "$work/s3" "$work/venv" "$work/empty"
on s3 weed server -dir="$work/s3" -ip="${address[s3]}" -s3 -master.telemetry=false \
    -master.volumeSizeLimitMB=256 -volume.max=64 >"$work/s3.log" 2>&1 &
on head python tests/cluster/rehearsal.py upload

# Each node runs in the mount namespace that `ip netns exec` makes, with a /tmp of its own.
cp imgcls/runtime/private.py "$work/ray.cli"
common=(--disable-usage-stats --object-store-memory 1000000000)
on head bash -c 'mount -t tmpfs tmpfs /tmp && exec "$@"' - python "$work/ray.cli" start --head \
    --node-ip-address "${address[head]}" --num-cpus 0 "${common[@]}" >/dev/null
start_worker() {
    on "$1" bash -ec '
        mount -t tmpfs tmpfs /tmp
        mount --bind "$1/.venv" "$2/venv"
        mount -t tmpfs tmpfs "$1" && mkdir "$1/.venv" && mount --bind "$2/venv" "$1/.venv"
        cd /tmp && HF_HOME=$2/empty exec "${@:3}"' - "$checkout" "$work" \
        python "$work/ray.cli" start --address "${address[head]}:6379" \
        --node-ip-address "${address[$1]}" --num-cpus 1 "${common[@]}" >/dev/null
}
start_worker worker1
start_worker worker2

export RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265
refusal=$(on head ray job submit -- python jobs/tune_bridge.py --results /tmp/head-only 2>&1 || true)
grep "cannot see the results" <<<"$refusal" || { echo "$refusal"; exit 1; }

on head ray job submit -- python jobs/tune_bridge.py --name first &
job=$!
on head python tests/cluster/rehearsal.py wait-for-both-workers
echo "=== A network is training across both workers. Powering one off."
power_off worker2
wait $job
on head python tests/cluster/rehearsal.py verify

start_worker worker2
on head python tests/cluster/rehearsal.py correct-a-label
on head ray job submit -- env -u IMGCLS_BUDGET python jobs/tune_bridge.py --after first --name second
on head ray job submit -- imgcls predict "$IMGCLS_RESULTS/second" s3://imgcls/large --tile \
    --address auto --out "$work/spread.csv"
on head imgcls predict "$IMGCLS_RESULTS/second" s3://imgcls/large --tile --out "$work/alone.csv"
on head python tests/cluster/rehearsal.py verify-second-week "$work"
