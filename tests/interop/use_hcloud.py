"""Reads config/hybrid.yaml's resources with Hetzner's SDK, then makes, changes and deletes its own.

Usage: use_hcloud.py URL TOKEN
"""

import sys

from hcloud import APIException, Client
from hcloud.actions import BoundAction
from hcloud.firewalls import FirewallResource, FirewallRule
from hcloud.images import Image
from hcloud.load_balancer_types import LoadBalancerType
from hcloud.load_balancers import LoadBalancerService, LoadBalancerTarget
from hcloud.locations import Location
from hcloud.networks import NetworkRoute, NetworkSubnet
from hcloud.server_types import ServerType

PLACE = Location(name="hel1")


def wait(*actions: BoundAction) -> None:
    for action in actions:
        action.wait_until_finished()


def see(client: Client) -> None:
    servers = sorted(client.servers.get_all(label_selector="drover/stack=hybrid"), key=lambda one: one.name)
    assert [(one.name, one.status) for one in servers] == [("front-0", "running"), ("front-1", "running")]
    first = servers[0]
    assert first.private_net[0].network.ip_range == "10.1.0.0/16"
    assert (first.volumes[0].name, first.volumes[0].size) == ("cache-0", 20)
    assert len(first.placement_group.servers) == 2
    assert {rule.protocol for rule in first.public_net.firewalls[0].firewall.rules} == {"tcp", "icmp"}
    assert client.floating_ips.get_by_name("admin").server.id == first.id
    balancer = client.load_balancers.get_by_name("shop")
    assert balancer.services[0].health_check.http.path == "/healthz"
    assert balancer.targets[0].label_selector.selector == "role=web"


def lifecycle(client: Client) -> None:
    subnet = NetworkSubnet(ip_range="10.7.1.0/24", type="cloud", network_zone="eu-central")
    network = client.networks.create("sdk", "10.7.0.0/16", subnets=[subnet])
    wait(network.add_route(NetworkRoute("10.9.0.0/24", "10.7.1.5")))
    firewall = client.firewalls.create("sdk", rules=[FirewallRule("in", "tcp", ["0.0.0.0/0"], "443")])
    volume = client.volumes.create(10, "sdk", location=PLACE)
    made = client.servers.create("sdk", ServerType(name="cx23"), Image(name="debian-13"), location=PLACE)
    wait(*firewall.actions, volume.action, made.action, *made.next_actions)
    server, guarded = made.server, [FirewallResource("server", made.server)]
    wait(server.attach_to_network(network, ip="10.7.1.5"))
    wait(volume.volume.attach(server))
    wait(volume.volume.resize(15))
    wait(*firewall.firewall.apply_to_resources(guarded))
    wait(server.power_off())
    wait(server.change_type(ServerType(name="cx33"), upgrade_disk=False))
    address = client.floating_ips.create("ipv4", name="sdk", home_location=PLACE).floating_ip
    wait(address.assign(server))
    created = client.load_balancers.create(
        "sdk", LoadBalancerType(name="lb11"), location=PLACE, network=network
    )
    balancer = created.load_balancer
    wait(created.action)
    wait(balancer.add_service(LoadBalancerService("tcp", 5432, 5432)))
    wait(balancer.add_target(LoadBalancerTarget("server", server, use_private_ip=True)))
    server.reload()
    assert (server.server_type.name, server.status, server.private_net[0].ip) == (
        "cx33",
        "running",
        "10.7.1.5",
    )
    assert (server.volumes[0].size, server.public_net.floating_ips[0].ip) == (15, address.ip)
    try:
        firewall.firewall.delete()
    except APIException as refusal:
        assert refusal.code == "resource_in_use"
    else:
        raise AssertionError("a firewall in use was deleted")
    balancer.delete()
    wait(server.delete())
    for resource in (address, volume.volume, firewall.firewall, network):
        resource.delete()


if __name__ == "__main__":
    hetzner = Client(sys.argv[2], api_endpoint=sys.argv[1], poll_interval=0.02)
    see(hetzner)
    lifecycle(hetzner)
    print("lifecycle complete")
