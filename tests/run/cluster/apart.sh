#!/usr/bin/env bash
# Runs a job whose two workers share neither a loopback nor the folder PRIVATE with the driver or each other.
#   unshare --net --pid --mount-proc --fork --kill-child apart.sh PYTHON MINIO STORE PRIVATE ARGUMENT...
# Every address here lives in that new network namespace or in one below it. MinIO serves the folder STORE.
set -euo pipefail
python=$1 minio=$2 store=$3 private=$4
shift 4
hub=192.0.2.1
ip link set lo up
ip link add hub type bridge
ip address add $hub/24 dev hub
ip link set hub up
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
export AWS_ENDPOINT_URL=http://$hub:9000 HF_HUB_OFFLINE=1 MINIO_UPDATE=off MINIO_BROWSER=off

MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY HOME=$private \
  "$minio" server --quiet --address $hub:9000 "$store" >&2 &
"$python" -m dask scheduler --host $hub --no-dashboard --dashboard-address $hub:8787 &

for number in 2 3; do
  unshare --net --mount bash -euc "
    mount -t tmpfs none '$private'
    until ip link set link$number up 2>/dev/null; do sleep 0.1; done
    ip link set lo up
    ip address add 192.0.2.$number/24 dev link$number
    TMPDIR='$private' exec '$python' -m dask worker $hub:8786 --host 192.0.2.$number --nthreads 1 --no-dashboard" &
  until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
  ip link add port$number master hub up type veth peer name link$number netns $!
done

"$python" -c "import distributed; distributed.Client('$hub:8786', timeout=120).wait_for_workers(2, timeout=120)"
"$python" -m etl "$@" --scheduler $hub:8786
