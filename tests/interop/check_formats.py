"""Checks what a supervisor served. Usage: check_formats.py FILE, which formats.rs writes."""

import json
import sys
from pathlib import Path
from typing import Any

import jsonschema
import openapi_spec_validator
from prometheus_client.parser import text_string_to_metric_families


def main(seen: dict[str, Any]) -> None:
    document = seen["document"]
    openapi_spec_validator.validate(document)

    def check(value: Any, schema: dict[str, Any]) -> None:
        jsonschema.validate(value, {**schema, "components": document["components"]})

    for method, path, status, body in seen["replies"]:
        response = document["paths"][path][method]["responses"][status]
        check(body, response["content"]["application/json"]["schema"])
    events = [line[5:] for line in seen["events"].splitlines() if line.startswith("data:")]
    for event in events:
        check(json.loads(event), {"$ref": "#/components/schemas/Event"})
    families = list(text_string_to_metric_families(seen["metrics"]))
    assert events and families
    assert all(family.type in ("counter", "gauge") and family.documentation for family in families)
    print(f"{len(seen['replies'])} replies, {len(events)} events, {len(families)} metrics")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
