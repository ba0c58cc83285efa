"""The protobuf messages of Caffe and TensorFlow, declared here so that neither has to be installed."""

import functools
from typing import Any

from shardfeed._util.extras import import_extra

# Each field's name, number and type. A star marks a repeated one.
_MESSAGES = {
    "Datum": "channels 1 int32, height 2 int32, width 3 int32, data 4 bytes, label 5 int32, floats 6 *float, encoded 7 bool",
    "Strings": "value 1 *bytes",
    "Floats": "value 1 *float",
    "Integers": "value 1 *int64",
    "Feature": "strings 1 Strings, floats 2 Floats, integers 3 Integers",
    "NamedFeature": "key 1 string, value 2 Feature",
    "Features": "named 1 *NamedFeature",
    "Steps": "step 1 *Feature",
    "NamedSteps": "key 1 string, value 2 Steps",
    "Sequences": "named 1 *NamedSteps",
    # An Example is a SequenceExample without sequences.
    "Example": "features 1 Features, sequences 2 Sequences",
}


def _library(module: str) -> Any:
    return import_extra(f"google.protobuf.{module}", "protobuf", "Reading TFRecord or Caffe data")


def _declare_field(declared: Any, name: str, number: str, kind: str) -> None:
    constants = _library("descriptor_pb2").FieldDescriptorProto
    label = constants.LABEL_REPEATED if kind.startswith("*") else constants.LABEL_OPTIONAL
    field = declared.field.add(name=name, number=int(number), label=label)
    kind = kind.removeprefix("*")
    if kind in _MESSAGES:
        field.type = constants.TYPE_MESSAGE
        field.type_name = kind
    else:
        field.type = getattr(constants, f"TYPE_{kind.upper()}")


@functools.cache
def message(name: str) -> Any:
    file = _library("descriptor_pb2").FileDescriptorProto(name="shardfeed.proto")
    for title, members in _MESSAGES.items():
        declared = file.message_type.add(name=title)
        for member in members.split(","):
            _declare_field(declared, *member.split())
    pool = _library("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return _library("message_factory").GetMessageClass(pool.FindMessageTypeByName(name))
