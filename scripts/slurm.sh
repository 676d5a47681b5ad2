#!/usr/bin/env bash
# A one-node Slurm on 127.0.0.1 for the tests. It needs root, and stays in the foreground until it is stopped.
#   slurm.sh DIR PORT      uses PORT and PORT+1; clients set SLURM_CONF=DIR/slurm.conf
# munge refuses a DIR below a folder of mode 0700.
set -euo pipefail
dir=$(realpath -m "$1") port=$2 host=$(hostname -s)
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin
# The daemons bind to whatever the host name resolves to.
address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
[[ $address == 127.* ]] || { echo "the host name resolves to '$address', not to loopback" >&2; exit 1; }
umask 022
mkdir -p "$dir"/{state,spool}
cd "$dir"
mungekey --create --force --keyfile "$dir/munge.key"
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$host($address)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=512
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=5
NodeName=$host NodeAddr=$address CPUs=4 RealMemory=16000
PartitionName=debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
trap 'kill $(jobs -p); wait' EXIT
munged -F --origin=127.0.0.1 --socket="$dir/munge.sock" --key-file="$dir/munge.key" \
  --pid-file="$dir/munged.pid" --seed-file="$dir/munged.seed" &
for _ in $(seq 100); do [ -S munge.sock ] && break; sleep 0.1; done
slurmctld -D -c -f "$SLURM_CONF" &
for _ in $(seq 100); do scontrol ping >/dev/null 2>&1 && break; sleep 0.1; done
slurmd -D -f "$SLURM_CONF" &
wait -n
