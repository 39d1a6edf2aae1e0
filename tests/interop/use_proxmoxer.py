"""Reads config/hybrid.yaml's guests with proxmoxer, then makes, changes and deletes its own.

Usage: use_proxmoxer.py URL TOKEN CA_FILE
"""

import sys
from urllib.parse import quote, unquote, urlsplit

from proxmoxer import ProxmoxAPI, ResourceException
from proxmoxer.tools import Tasks

ARCHIVE = "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst"


def wait(api: ProxmoxAPI, upid: str) -> None:
    verdict = Tasks.blocking_status(api, upid, polling_interval=0.02)["exitstatus"]
    assert verdict == "OK" or verdict.startswith("WARNINGS"), verdict


def see(api: ProxmoxAPI) -> None:
    guests = {row["type"]: row for row in api.cluster.resources.get(type="vm") if row["vmid"] < 9000}
    database = api.nodes("pve1").lxc(guests["lxc"]["vmid"]).config.get()
    assert (database["hostname"], database["memory"]) == ("postgres", 2048)
    assert "drover/2 stack=hybrid address=db" in database["description"]
    worker = api.nodes("pve2").qemu(guests["qemu"]["vmid"])
    config = worker.config.get()
    assert (config["cores"], worker.status.current.get()["status"]) == (4, "running")
    assert "size=40G" in config["scsi0"]
    assert unquote(config["sshkeys"]).startswith("ssh-ed25519 AAAA")


def lifecycle(api: ProxmoxAPI) -> None:
    node = api.nodes("pve1")
    vmid = api.cluster.nextid.get()
    wait(
        api, node.lxc.post(vmid=vmid, ostemplate=ARCHIVE, rootfs="local-lvm:4", net0="name=eth0,bridge=vmbr0")
    )
    container = node.lxc(vmid)
    container.config.put(memory=1024)
    wait(api, container.resize.put(disk="rootfs", size="+2G"))
    assert container.config.get()["rootfs"].endswith("size=6G")

    vmid = api.cluster.nextid.get()
    wait(api, node.qemu(9000).clone.post(newid=vmid, name="sdk"))
    vm = node.qemu(vmid)
    wait(api, vm.config.post(cores=2, ipconfig0="ip=dhcp", sshkeys=quote("ssh-ed25519 AAAA a@b", safe="")))
    for guest in (container, vm):
        wait(api, guest.status.start.post())
        try:
            guest.delete()
        except ResourceException as refusal:
            assert "is running" in str(refusal)
        else:
            raise AssertionError("a running guest was deleted")
        wait(api, guest.status.stop.post())
        wait(api, guest.delete())


if __name__ == "__main__":
    url, (identity, secret) = urlsplit(sys.argv[1]), sys.argv[2].rsplit("=", 1)
    user, name = identity.split("!")
    where = {"host": url.hostname, "port": url.port, "user": user, "verify_ssl": sys.argv[3]}
    see(ProxmoxAPI(**where, token_name=name, token_value=secret))
    lifecycle(ProxmoxAPI(**where, password=secret))
    print("lifecycle complete")
