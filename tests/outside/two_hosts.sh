#!/usr/bin/env bash
# Runs a program on two ranks that can reach each other only by TCP: each is in a network namespace with a host name of
# its own, and a veth pair connects them. It needs root, and removes both afterwards.
# usage: [RATE=1gbit] tests/outside/two_hosts.sh PROGRAM [ARGUMENT ...]
set -euo pipefail
name=luge-$$ directory=$(mktemp -d)
trap 'ip netns del "$name-1"; ip netns del "$name-2"; rm -rf "$directory"' EXIT
ip netns add "$name-1"
ip netns add "$name-2"
ip -n "$name-1" link add veth0 type veth peer name veth0 netns "$name-2"
for host in 1 2; do
  ip -n "$name-$host" address add "192.0.2.$host/24" dev veth0
  for link in lo veth0; do ip -n "$name-$host" link set "$link" up; done
  [[ -z ${RATE:-} ]] || tc -n "$name-$host" qdisc add dev veth0 root tbf rate "$RATE" burst 128kb latency 100ms
done

# Replaces ssh as mpirun's launch agent.
cat >"$directory/enter" <<END
#!/bin/sh
host=$name-\${1##*.}
shift
exec ip netns exec "\$host" unshare --uts sh -c "hostname \$host; \$*"
END
chmod +x "$directory/enter"

# The two hosts share this machine's cores, which the ranks cannot detect.
"$directory/enter" 192.0.2.1 mpirun --allow-run-as-root --host 192.0.2.1,192.0.2.2 --bind-to none -x LUGE_THREADS=1 \
  --mca plm_rsh_agent "$directory/enter" --mca pml ob1 --mca btl self,tcp "${@@Q}"
ip netns exec "$name-1" awk '{ print "bytes sent over the link: " $1 }' /sys/class/net/veth0/statistics/tx_bytes >&2
