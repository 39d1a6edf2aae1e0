"""Holds our fields, a JSON list of [message, field, number, form], against the descriptors in Pulumi's SDK."""

import json
import sys

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto
from pulumi.runtime.proto import analyzer_pb2, engine_pb2, plugin_pb2, provider_pb2


def descriptor(field: FieldDescriptor) -> FieldDescriptorProto:
    message = DescriptorProto()
    field.containing_type.CopyToProto(message)
    return message.field[field.index]


def sort(field: FieldDescriptor) -> str:
    return FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower().replace("enum", "int32")


def form(field: FieldDescriptor) -> str:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return "btree_map=" + ",".join(sort(part) for part in field.message_type.fields)
    if descriptor(field).label == FieldDescriptorProto.LABEL_REPEATED:
        return f"{sort(field)},repeated"
    return sort(field) + (",optional" if field.has_presence else "")


messages: dict[str, Descriptor] = {}
for module in (analyzer_pb2, engine_pb2, plugin_pb2, provider_pb2):
    for outer in module.DESCRIPTOR.message_types_by_name.values():
        messages |= {one.name: one for one in (*outer.nested_types, outer)}

for message, name, number, ours in json.loads(sys.argv[1]):
    theirs = messages[message].fields_by_number[number]
    assert theirs.name.lower().replace("_", "") == name.removeprefix("r#").replace("_", ""), (message, name)
    ours = "".join(ours.split()).replace('"', "").replace("required", "optional")
    assert form(theirs) == ours, (message, name, form(theirs))
    print(message, name)
