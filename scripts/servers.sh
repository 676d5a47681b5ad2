#!/usr/bin/env bash
# Installs the programs that the tests run against, where it can, and says which it could not.
#   servers.sh DIR      MinIO goes to DIR/bin; the others are Debian packages
set -uo pipefail
dir=$1

if ! command -v minio >/dev/null && [ ! -x "$dir/bin/minio" ]; then
  conda=$(command -v micromamba || command -v mamba || command -v conda)
  [ -n "$conda" ] && "$conda" create -q -y -p "$PWD/$dir" -c conda-forge minio-server >/dev/null ||
    echo "MinIO is missing, so the S3 tests will be skipped. Install micromamba, or put minio on PATH."
fi

packages=()
PATH=$PATH:/usr/sbin
command -v slurmctld >/dev/null || packages+=(slurmctld slurmd slurm-client munge)
command -v chromium >/dev/null || packages+=(chromium)
command -v ip >/dev/null || packages+=(iproute2)
command -v zstd >/dev/null || packages+=(zstd)
if [ ${#packages[@]} -gt 0 ]; then
  [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null ||
    echo "Tests that need these Debian packages will be skipped: ${packages[*]}. Installing them takes root."
fi
