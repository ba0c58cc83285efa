"""The protobuf messages of Caffe and TensorFlow, declared here so that neither has to be installed."""

import functools
from typing import Any

from .._text import optional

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


@functools.cache
def message(name: str) -> Any:
    descriptors, pools, factory = (
        optional(f"google.protobuf.{module}", "protobuf", "Reading TFRecord or Caffe data")
        for module in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file, kinds = descriptors.FileDescriptorProto(name="shardfeed.proto"), descriptors.FieldDescriptorProto
    for title, members in _MESSAGES.items():
        declared = file.message_type.add(name=title)
        for member, number, kind in map(str.split, members.split(",")):
            label, kind = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL, kind.lstrip("*")
            typed = (
                {"type_name": kind, "type": kinds.TYPE_MESSAGE}
                if kind in _MESSAGES
                else {"type": getattr(kinds, f"TYPE_{kind.upper()}")}
            )
            declared.field.add(name=member, number=int(number), label=label, **typed)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName(name))
