"""A Protobuf schema's descriptor. A registry gives it compiled, in Base64, or as the text of a .proto file."""

import subprocess
import sys
from base64 import b64decode
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from purveyor.schemas.binary.schemas import BadSchema, Schema

_MAIN = "registered-schema.proto"
# A registry lists no reference for Confluent's own files. These declare as much of them as a schema can use.
_CONFLUENT = {
    "confluent/type/decimal.proto": """
        syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """
        syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}


def file_descriptor(schema: Schema) -> FileDescriptor:
    texts = _CONFLUENT | schema.references | {_MAIN: schema.text}
    compiled: dict[str, FileDescriptorProto] = {}
    pool, added = DescriptorPool(), set()

    def add(name: str) -> None:
        if name in added:
            return
        added.add(name)
        if name not in compiled:
            compiled.update(_descriptors(name, texts))
        compiled[name].name = name
        for dependency in compiled[name].dependency:
            add(dependency)
        pool.Add(compiled[name])

    try:
        add(_MAIN)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise BadSchema(f"{type(error).__name__}: {error}") from None
    return pool.FindFileByName(_MAIN)


def _descriptors(name: str, texts: dict[str, str]) -> dict[str, FileDescriptorProto]:
    """That of the named file, and perhaps those of the files that it imports."""
    if name.startswith(("google/protobuf/", "google/type/")):
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        return {name: FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)}
    if _is_base64(texts[name]):
        return {name: FileDescriptorProto.FromString(b64decode(texts[name]))}
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        for other, text in texts.items():
            if not (path := (folder / other).resolve()).is_relative_to(folder):
                raise ValueError(f"{other} is not a name that can be imported")
            if not _is_base64(text):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
        google_types = Path(str(files("google.type").joinpath("date.proto"))).parent
        options = ["-I.", f"-Igoogle/type={google_types}", "--include_imports", "--descriptor_set_out=descriptors"]
        command = [sys.executable, "-I", "-m", "grpc_tools.protoc", *options, f"./{name}"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr.strip())
        return {own.name: own for own in FileDescriptorSet.FromString((folder / "descriptors").read_bytes()).file}


def _is_base64(text: str) -> bool:
    return "{" not in text and ";" not in text
