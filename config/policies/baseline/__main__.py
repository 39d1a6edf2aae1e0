"""An example policy pack. A resource's type is its kind, and its properties are its spec."""

from ipaddress import ip_network

from pulumi_policy import (
    EnforcementLevel,
    PolicyConfigSchema,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
)


def covers_ssh(ports: str) -> bool:
    first, _, last = ports.partition("-")
    return ports == "any" or int(first) <= 22 <= int(last or first)


def no_public_ssh(args: ResourceValidationArgs, report: ReportViolation) -> None:
    if args.resource_type != "hetzner.firewall":
        return
    for rule in args.props.get("rules", []):
        if (
            rule["direction"] == "in"
            and rule["protocol"] == "tcp"
            and covers_ssh(str(rule.get("port", "any")))
        ):
            for source in rule.get("source_ips", []):
                # Two halves of the world are the world too.
                if ip_network(source, strict=False).prefixlen < 8:
                    report(f"Port 22 is open to {source}.", None)


def size_cap(args: ResourceValidationArgs, report: ReportViolation) -> None:
    config = args.get_config()
    if args.resource_type == "hetzner.server" and args.props["server_type"] not in config["serverTypes"]:
        report(f"{args.props['server_type']} is not one of {', '.join(config['serverTypes'])}.", None)
    if args.resource_type in ("proxmox.lxc", "proxmox.vm"):
        for field, cap in (("cores", config["maxCores"]), ("memory", config["maxMemory"])):
            if args.props.get(field, 0) > cap:
                report(f"`{field}` is over {cap:.0f}.", None)


SIZES = {
    "serverTypes": {"type": "array", "default": ["cx23", "cx33", "cx43"]},
    "maxCores": {"type": "integer", "default": 8},
    "maxMemory": {"type": "integer", "default": 16384},
}

PolicyPack(
    "baseline",
    [
        ResourceValidationPolicy("no-public-ssh", "SSH is not open to the world.", no_public_ssh),
        ResourceValidationPolicy(
            "size-cap", "Machines stay small.", size_cap, config_schema=PolicyConfigSchema(SIZES)
        ),
    ],
    EnforcementLevel.MANDATORY,
)
