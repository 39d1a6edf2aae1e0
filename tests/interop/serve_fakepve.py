"""Serves fakepve on a free loopback port until standard input closes.

Usage: serve_fakepve.py TOKEN FOLDER. It prints its URL, and leaves its certificate in FOLDER/ca.pem.
fakepve's own command line offers no API tokens, hence this launcher.
"""

import asyncio
import shutil
import socket
import sys
from pathlib import Path

from fakepve import FakePve
from fakepve.certs import make_cert

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


async def serve(token: str, folder: Path) -> None:
    port = free_port()
    pve = FakePve(host=HOST, port=port)
    token_id, secret = token.rsplit("=", 1)
    pve.apitokens[token_id] = secret
    pve.add_node("pve2")
    disks = {"scsi0": "local-lvm:base-9000-disk-0,size=8G", "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0"}
    pve.add_vm(9000, "debian", template=True, config=disks | {"template": 1})
    pve.time_scale = 1
    pve.ct_secs.update(create=0.5, destroy=0.5)
    folder.mkdir(exist_ok=True)
    cert, key, _ = make_cert(folder)
    shutil.copy(cert, folder / "ca.pem")
    await pve.start(cert, key)
    print(f"https://{HOST}:{port}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], Path(sys.argv[2])))
