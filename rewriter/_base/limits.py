"""Bounds on what an untrusted file may ask for. docs/files.md lists them."""

import math
import os
from collections.abc import Sequence

from rewriter._base.errors import LoadError

FILE_BYTES = 2**31 - 1  # the most that protobuf, and so TensorFlow, reads or writes
NODES = 2_000_000
NESTING = 64
CONSTANT_BYTES = 2**31 - 1  # of one constant that the file does not hold byte for byte
COMPUTED_BYTES = 2**33  # of all computed constants together
CALL_SECONDS = 600  # of TensorFlow, whose loops need not end
READ_SECONDS = 60  # of the HDF5 library, which a damaged file can send in circles
ARCHIVE_BYTES = 2**32  # unpacked
ARCHIVE_BYTES_OF_ANY = 2**28  # a smaller archive is not held to COMPRESSION
COMPRESSION = 100  # times the bytes that an archive or an HDF5 file stores
ARCHIVE_FILES = 10_000  # and as many folders
ARCHIVE_DEPTH = 64
ARCHIVE_HEADER_BYTES = 2**25  # of all names and attributes together
TAR_HEADER_BYTES = 2**16  # of one member
WEIGHTS = 100_000  # listed in an HDF5 file
STATE_BYTES = 2**28  # of a Keras model's stateful layers, which no file holds
WORKER_MEMORY_SHARE = 0.75  # of the machine's
WORKER_FILE_BYTES = 2**34
RESULTS = 200_000  # of one node


def check_constant(shape: Sequence[int | None], item_bytes: int, name: str) -> None:
    if math.prod(1 if size is None else size for size in shape) * item_bytes > CONSTANT_BYTES:
        raise LoadError(
            f"The constant '{name}' has shape {list(shape)}, which is past the limit of 2 GiB.",
            "Convert the model in parts, with --inputs and --outputs.",
        )


def check_nodes(count: int) -> None:
    if count > NODES:
        raise LoadError(
            f"The graph has more than {NODES:,} nodes, which is the limit.",
            "Export the model with fewer steps, or with a loop.",
        )


def loading_bytes(weight_bytes: int) -> int:
    """The memory that Keras gets for loading and tracing a model. TensorFlow starts threads for each core."""
    return 2**30 + 2**26 * (os.cpu_count() or 1) + 8 * weight_bytes
