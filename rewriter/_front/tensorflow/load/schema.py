"""TensorFlow's protobuf schema and op signatures, read from its installed files.

Importing TensorFlow takes seconds, which a look at a model or the refusal of a bad file should not cost.
"""

import ast
import functools
import importlib.util
import re
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from rewriter._base.errors import UsageError

_SERIALIZED = re.compile(r"AddSerializedFile\((b'.*')\)$", re.MULTILINE)
_RESULT_NAMES = re.compile(r'collections\.namedtuple\(\s+"(\w+)",\s+(\[[^\]]*\])\)')


@functools.cache
def _package() -> Path:
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise UsageError("TensorFlow is not installed.", "Run: pip install tensorflow")
    return Path(spec.origin).parent


def _generated_module(proto: str) -> Path:
    relative = proto.removesuffix(".proto") + "_pb2.py"
    root = _package()
    homes = (root.parent, root / "compiler", root / "compiler" / "xla", root)
    return next(home / relative for home in homes if (home / relative).is_file())


@functools.cache
def _pool() -> Any:
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(proto: str) -> None:
        if proto not in added:
            added.add(proto)
            [literal] = _SERIALIZED.findall(_generated_module(proto).read_text(encoding="utf-8"))
            serialized = ast.literal_eval(literal)
            for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
                add(dependency)
            pool.AddSerializedFile(serialized)

    for name in ("any", "wrappers"):
        module = importlib.import_module(f"google.protobuf.{name}_pb2")
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        added.add(module.DESCRIPTOR.name)
    add("tensorflow/core/protobuf/saved_model.proto")
    return pool


def message(name: str) -> Any:
    """An empty message, such as a "GraphDef". Its class is foreign to TensorFlow: pass bytes across."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))()


@functools.cache
def result_names() -> dict[str, list[str]]:
    """For each op with several named results, the names in order."""
    sources = sorted((_package() / "python" / "ops").glob("gen_*.py"))
    found = (_RESULT_NAMES.findall(path.read_text(encoding="utf-8")) for path in sources)
    return {op: ast.literal_eval(names) for matches in found for op, names in matches}
