"""A network namespace that stands for a plant: it calls out over one link, and admits no connection."""

import ctypes
import json
import secrets
import subprocess
from contextlib import contextmanager
from ipaddress import ip_network
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_FIREWALL = """
table inet plant {
    counter refused {}
    chain input {
        type filter hook input priority filter; policy drop;
        iif lo accept
        ct state established,related accept
        tcp flags syn counter name refused reject with tcp reset
    }
}
"""


class Plant:
    def __init__(self):
        self.name = f"plant-{secrets.token_hex(3)}"
        self.outside, self.inside = map(str, _unused_link().hosts())

    @contextmanager
    def entered(self):
        """Sockets and processes that this thread makes meanwhile are in the plant, and stay there."""
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.name).open() as plant:
            _join(plant)
            try:
                yield
            finally:
                _join(home)

    def refused(self):
        """How many connections the firewall has turned away."""
        listed = json.loads(self.run("nft", "--json", "list", "counter", "inet", "plant", "refused"))
        return listed["nftables"][-1]["counter"]["packets"]

    def run(self, *command, given=None):
        return _output("ip", "netns", "exec", self.name, *command, given=given)


@contextmanager
def built():
    plant = Plant()
    _output("ip", "netns", "add", plant.name)
    try:
        peer = ("peer", "name", "uplink", "netns", plant.name)
        _output("ip", "link", "add", "name", plant.name, "type", "veth", *peer)
        for run, device, address in (_output, plant.name, plant.outside), (plant.run, "uplink", plant.inside):
            run("ip", "address", "add", f"{address}/30", "dev", device)
            run("ip", "link", "set", "dev", device, "up")
        plant.run("ip", "link", "set", "dev", "lo", "up")
        plant.run("nft", "--file", "-", given=_FIREWALL)
        yield plant
    finally:
        # A namespace, and its link with it, outlives its name until the last of its sockets has timed out.
        subprocess.run(["ip", "link", "delete", "dev", plant.name], capture_output=True)
        _output("ip", "netns", "delete", plant.name)


def _unused_link():
    routes = json.loads(_output("ip", "-4", "-json", "route", "show", "table", "all"))
    taken = [ip_network(each["dst"]) for each in routes if each["dst"] != "default"]
    private = map(ip_network, ("192.168.251.0/24", "172.29.251.0/24", "10.251.251.0/24"))
    links = (link for block in private for link in block.subnets(new_prefix=30))
    return next(link for link in links if not any(map(link.overlaps, taken)))


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), f"cannot join {namespace.name}")


def _output(*command, given=None):
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout
