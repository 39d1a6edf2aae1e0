"""Holds recorded exchanges against a provider's published schema.

Usage: check_schemas.py hetzner|proxmox|equinix-metal FOLDER EXCHANGES. It deletes EXCHANGES once it has read it.
FOLDER has `hetzner-openapi.json`, `proxmox-api.json` and `equinix-metal-openapi.json`, which are their
makers' and not ours to ship.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from jsonschema import Draft202012Validator

Json = Any


def find_route(paths: dict[str, Json], path: str) -> str | None:
    fitting = [p for p in paths if re.fullmatch(re.sub(r"\{[^}]+\}", "[^/]+", p), path)]
    return min(fitting, key=lambda p: p.count("{"), default=None)


def violations(schema: Json, value: Json) -> Iterator[str]:
    for error in Draft202012Validator(schema).iter_errors(value):
        yield f"{error.json_path}: {error.message[:200]}"


def alternatives(schema: Json) -> Iterator[Json]:
    yield schema
    for key in ("allOf", "oneOf", "anyOf"):
        for part in schema.get(key, []):
            yield from alternatives(part)


def undeclared(schemas: list[Json], value: Json, at: str = "$") -> Iterator[str]:
    """The schemas allow any key, which would let a misspelt one pass."""
    parts = [part for schema in schemas for part in alternatives(schema)]
    if isinstance(value, list):
        for item in value:
            yield from undeclared([part["items"] for part in parts if "items" in part], item, at + "[]")
    elif isinstance(value, dict) and any("properties" in part for part in parts):
        for key, inner in value.items():
            known = [part["properties"][key] for part in parts if key in part.get("properties", {})]
            yield from undeclared(known, inner, f"{at}.{key}") if known else [f"{at}.{key} is not declared"]


def update_hetzner(spec: Json) -> None:
    """All the exceptions: one slip in the schema of July 2026, and what Hetzner has changed since."""

    def drop_deprecated(node: Json) -> None:
        if isinstance(node, dict) and isinstance(node.get("required"), list):
            node["required"] = [name for name in node["required"] if name != "deprecated"]
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else []:
            drop_deprecated(child)

    paths = spec["paths"]
    # Its own description of `ssh_keys` allows IDs as integers, which its type leaves out.
    create = paths["/servers"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    create["properties"]["ssh_keys"]["items"]["type"] = ["string", "integer"]
    # 2026-11-02: `deprecated` is gone from images and types.
    drop_deprecated(paths)
    # 2026-10-05: deleting a load balancer answers with an action.
    attach = paths["/volumes/{id}/actions/attach"]["post"]
    paths["/load_balancers/{id}"]["delete"]["responses"]["201"] = attach["responses"]["201"]
    # 2026-10-27: a volume's server is its `assignee`.
    body = attach["requestBody"]["content"]["application/json"]["schema"]
    body["required"] = ["assignee"]
    body["properties"]["assignee"] = {
        "required": ["id", "type"],
        "properties": {"id": {"type": "integer"}, "type": {"const": "server"}},
    }


def inline(node: Json, spec: Json, within: tuple[str, ...] = ()) -> Json:
    """Metal's document, with its references followed (up to a cycle) and `nullable` as a type."""
    if isinstance(node, list):
        return [inline(item, spec, within) for item in node]
    if not isinstance(node, dict):
        return node
    if (reference := node.get("$ref")) is not None:
        if reference in within or len(within) > 4:
            return {}
        _, section, kind, name = reference.split("/")
        return inline(spec[section][kind][name], spec, (*within, reference))
    node = {key: inline(value, spec, within) for key, value in node.items()}
    return node | {"type": [node["type"], "null"]} if node.get("nullable") is True else node


def update_metal(spec: Json) -> None:
    """The one exception: an assignment has no required field, so `oneOf` could never tell it from the rest."""
    for method in ("get", "patch"):
        reply = spec["paths"]["/ips/{id}"][method]["responses"]["200"]["content"]["application/json"]
        reply["schema"]["anyOf"] = reply["schema"].pop("oneOf")
    spec["paths"] = inline(spec["paths"], spec)


def check_openapi(operation: Json, exchange: Json) -> Iterator[str]:
    parameters = {
        one["name"]: one["schema"] for one in operation.get("parameters", []) if one["in"] == "query"
    }
    for name, text in exchange["query"]:
        if name not in parameters:
            yield f"query: {name} is not declared"
            continue
        schema = parameters[name].get("items", parameters[name])
        yield from violations(schema, text if schema.get("type") == "string" else json.loads(text))
    body = json.loads(exchange["body"] or "{}")
    schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")
    schema = schema or {"properties": {}}
    yield from (f"request {found}" for found in [*violations(schema, body), *undeclared([schema], body)])
    status, responses = str(exchange["status"]), operation["responses"]
    response = responses.get(status) or responses.get(status[0] + "xx") or responses.get(status[0] + "XX")
    if response is None:
        yield f"reply: the status {status} is not declared"
    elif "content" in response:
        schema = response["content"]["application/json"]["schema"]
        yield from (f"reply {found}" for found in violations(schema, json.loads(exchange["reply"])))


def property_of(properties: dict[str, Json], key: str) -> Json:
    return properties.get(key) or properties.get(re.sub(r"\d+$", "[n]", key))


def check_perl(schema: Json, value: Json, at: str, *, sent: bool) -> Iterator[str]:
    """Proxmox's own dialect of JSON Schema. What is sent is all text, and may have no unknown key."""
    kind = schema.get("type", "object" if "properties" in schema else None)
    patterns = {"integer": r"-?\d+", "number": r"-?\d+(\.\d+)?", "boolean": r"[01]"}
    if value is None:
        return
    if kind in ("object", "array") and not isinstance(value, dict if kind == "object" else list):
        yield f"{at} is no {kind}"
    elif kind == "array":
        for item in value:
            yield from check_perl(schema.get("items", {}), item, at + "[]", sent=sent)
    elif kind == "object":
        properties = schema.get("properties", {})
        for key, inner in properties.items():
            if not inner.get("optional") and "type" in inner and key not in value and "[n]" not in key:
                yield f"{at}.{key} is missing"
        for key, inner in value.items():
            if (known := property_of(properties, key)) is not None:
                yield from check_perl(known, inner, f"{at}.{key}", sent=sent)
            elif sent:
                yield f"{at}.{key} is not declared"
    elif kind in patterns:
        if not re.fullmatch(patterns[kind], str(value)):
            yield f"{at}: {value!r} is no {kind}"
        elif not float(schema.get("minimum", "-inf")) <= float(value) <= float(schema.get("maximum", "inf")):
            yield f"{at}: {value} is out of range"
    elif kind == "string":
        yield from check_text(schema, str(value), at)


def check_text(schema: Json, text: str, at: str) -> Iterator[str]:
    if text not in schema.get("enum", [text]) or len(text) > schema.get("maxLength", len(text)):
        yield f"{at}: {text!r} is not allowed"
    if isinstance(keys := schema.get("format"), dict):
        pairs = {}
        for part in text.split(","):
            key, _, value = part.partition("=")
            if "=" not in part:
                key, value = next((k for k, v in keys.items() if v.get("default_key")), ""), part
            if "keyAlias" in keys.get(key, {}):
                pairs[keys[key]["keyAlias"]] = key
            pairs[keys.get(key, {}).get("alias", key)] = value
        yield from check_perl({"properties": keys}, pairs, at, sent=True)


def check_proxmox(operation: Json, exchange: Json, route: str) -> Iterator[str]:
    names = zip(route.split("/"), exchange["path"].split("/"), strict=True)
    sent = {name.strip("{}"): value for name, value in names if name.startswith("{")}
    sent |= dict(exchange["query"]) | dict(parse_qsl(exchange["body"], keep_blank_values=True))
    yield from check_perl({"properties": {}} | operation["parameters"], sent, "request", sent=True)
    if exchange["status"] == 200:
        yield from check_perl(
            operation["returns"], json.loads(exchange["reply"])["data"], "reply", sent=False
        )


def main(api: str, folder: Path, recording: Path) -> None:
    exchanges = json.loads(recording.read_text())
    recording.unlink()
    spec = json.loads(
        (folder / ("proxmox-api.json" if api == "proxmox" else f"{api}-openapi.json")).read_text()
    )
    if api == "hetzner":
        update_hetzner(spec)
    elif api == "equinix-metal":
        update_metal(spec)
    found: set[str] = set()
    routes: set[str] = set()
    for exchange in {json.dumps(one): one for one in exchanges}.values():
        method = exchange["method"] if api == "proxmox" else exchange["method"].lower()
        route = find_route(spec["paths"], exchange["path"]) or exchange["path"]
        routes.add(f"{method} {route}")
        if (operation := spec["paths"].get(route, {}).get(method)) is None:
            found.add(f"{method} {route}: there is no such route")
        elif api == "proxmox":
            found.update(f"{method} {route}: {one}" for one in check_proxmox(operation, exchange, route))
        else:
            found.update(f"{method} {route}: {one}" for one in check_openapi(operation, exchange))
    print(f"{api}: {len(exchanges)} exchanges on {len(routes)} routes", *sorted(found), sep="\n")
    sys.exit(1 if found or not exchanges else 0)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
