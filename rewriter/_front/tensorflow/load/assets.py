"""A SavedModel's asset files. Nothing outside its assets folder is ever read."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from rewriter._front.tensorflow.load import schema
from rewriter._front.tensorflow.load.graph import Port

_COLLECTION = "saved_model_assets"  # where TensorFlow 1 lists them


def asset_names(meta: Any) -> dict[str, str]:
    """The file's name, by the node that TensorFlow feeds with its path."""
    listed = list(meta.asset_file_def)
    for packed in meta.collection_def[_COLLECTION].any_list.value if _COLLECTION in meta.collection_def else ():
        with contextlib.suppress(DecodeError):
            listed.append(schema.message("AssetFileDef").FromString(packed.value))
    return {Port.parse(asset.tensor_info.name).node: asset.filename for asset in listed}


def asset_files(graph_file: Path) -> list[Path]:
    """A link that leads out of the folder does not count."""
    folder = graph_file.parent.resolve() / "assets"
    found = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in found if path.is_file() and path.resolve().parent == folder]
