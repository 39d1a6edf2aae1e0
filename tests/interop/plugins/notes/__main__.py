"""A provider on Pulumi's SDK. Its notes are files in the folder that the setting `shelf` names.

A new `folder` replaces a note, and `act` makes its create misbehave.
"""

import json
import os
import signal
import sys
import time
import uuid
from pathlib import Path

from pulumi.provider.experimental import provider as p
from pulumi.provider.experimental import server
from pulumi.provider.experimental.property_value import PropertyValue

Values = dict[str, PropertyValue]


def wrap(note: dict[str, str]) -> Values:
    return {name: PropertyValue(value, is_secret=name == "key") for name, value in note.items()}


class Notes(p.Provider):
    shelf: Path

    def save(self, id_: str, inputs: Values) -> Values:
        note = {name: value.value for name, value in inputs.items()} | {"key": f"5ecret-of-{id_}"}
        (self.shelf / id_).write_text(json.dumps(note))
        return wrap(note)

    async def configure(self, request: p.ConfigureRequest) -> p.ConfigureResponse:
        self.shelf = Path(request.args["shelf"].value)
        self.shelf.mkdir(exist_ok=True)
        Path(f"{self.shelf}.env").write_text(json.dumps(dict(os.environ)))
        with open(f"{self.shelf}.pids", "a") as pids:  # noqa: ASYNC230
            print(os.getpid(), file=pids)
        return p.ConfigureResponse(accept_secrets=True, supports_preview=False)

    async def check(self, request: p.CheckRequest) -> p.CheckResponse:
        failures = [] if "text" in request.new_inputs else [p.CheckFailure("text", "a note needs one")]
        return p.CheckResponse({"folder": PropertyValue("inbox"), **request.new_inputs}, failures)

    async def diff(self, request: p.DiffRequest) -> p.DiffResponse:
        changed = [name for name, new in request.new_inputs.items() if request.old_state.get(name) != new]
        return p.DiffResponse(changes=bool(changed), replaces=[name for name in changed if name == "folder"])

    async def create(self, request: p.CreateRequest) -> p.CreateResponse:
        id_ = uuid.uuid4().hex
        outputs = self.save(id_, request.properties)
        match outputs.get("act", PropertyValue("")).value:
            case "die":
                print("out of paper", file=sys.stderr, flush=True)
                os._exit(7)
            case "hang":
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                time.sleep(600)  # noqa: ASYNC251 (it is to answer nothing at all)
            case "flood":
                for stream in (sys.stdout, sys.stderr):
                    print("noise\n" * 200_000, file=stream, flush=True)
        return p.CreateResponse(id_, outputs)

    async def read(self, request: p.ReadRequest) -> p.ReadResponse:
        path = self.shelf / request.resource_id
        if not path.exists():
            return p.ReadResponse("", {}, {})
        outputs = wrap(json.loads(path.read_text()))
        return p.ReadResponse(request.resource_id, outputs, {k: v for k, v in outputs.items() if k != "key"})

    async def update(self, request: p.UpdateRequest) -> p.UpdateResponse:
        return p.UpdateResponse(self.save(request.resource_id, request.news))

    async def delete(self, request: p.DeleteRequest) -> None:
        (self.shelf / request.resource_id).unlink()


server.main(sys.argv[1:], os.environ.get("NOTES_VERSION", "1.0.0"), Notes())
