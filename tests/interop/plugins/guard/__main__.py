"""A pack for notes. It gives each a folder, refuses the text `rude`, and throws on `boom`."""

import os
from typing import Any

from pulumi_policy import (
    EnforcementLevel,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
)

print("hello")
with open(os.environ.get("PIDS", os.devnull), "a") as pids:
    print(os.getpid(), os.getppid(), file=pids)


def manners(args: ResourceValidationArgs, report: ReportViolation) -> None:
    if args.props.get("text") == "boom":
        raise ValueError("this cannot be judged")
    if args.props.get("text") == "rude":
        report("mind your manners", None)


def filed(args: ResourceValidationArgs) -> dict[str, Any] | None:
    return {"folder": "filed", **args.props} if args.resource_type.startswith("notes:") else None


PolicyPack(
    "guard",
    [
        ResourceValidationPolicy("manners", "Notes are polite.", manners, EnforcementLevel.MANDATORY),
        ResourceValidationPolicy(
            "filed", "Notes are filed.", None, EnforcementLevel.REMEDIATE, remediate=filed
        ),
    ],
)
