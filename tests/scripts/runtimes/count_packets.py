"""`python count_packets.py COMMAND...` runs it, and prints how many packets the network namespace was given.

The kernel counts for every process and thread, native code included, and also when there is no route.
"""

import subprocess
import sys
from pathlib import Path


def read_counters():
    names, values = Path("/proc/net/snmp").read_text().splitlines()[:2]
    counters = dict(zip(names.split(), values.split(), strict=True))
    ipv6_file = Path("/proc/net/snmp6")
    if ipv6_file.exists():
        counters |= dict(map(str.split, ipv6_file.read_text().splitlines()))
    return counters


if __name__ == "__main__":
    subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
    names = ("OutRequests", "OutNoRoutes", "Ip6OutRequests", "Ip6OutNoRoutes")
    print(sum(int(value) for name, value in read_counters().items() if name in names))
