"""A SavedModel's asset files. Nothing outside its assets folder is ever read."""

from __future__ import annotations

import contextlib
from typing import Any

from google.protobuf.message import DecodeError

from rewriter._front.tensorflow.load import schema
from rewriter._source.places import Port

_COLLECTION = "saved_model_assets"  # where TensorFlow 1 lists them


def asset_names(meta: Any) -> dict[str, str]:
    """The file's name, by the node that TensorFlow feeds with its path."""
    listed = list(meta.asset_file_def)
    for packed in meta.collection_def[_COLLECTION].any_list.value if _COLLECTION in meta.collection_def else ():
        with contextlib.suppress(DecodeError):
            listed.append(schema.message("AssetFileDef").FromString(packed.value))
    return {Port.parse(asset.tensor_info.name).node: asset.filename for asset in listed}
