"""Where a network's pretrained weights come from."""

import os
from pathlib import Path

from cbidr_sql.errors import Unavailable

FOLDER_VARIABLE = "CBIDR_WEIGHTS"
HUB_FILE = "model.safetensors"


def find(name: str) -> Path:
    """`name`.safetensors in the user's folder if there is one, else timm's file, downloaded once."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        file = Path(folder).expanduser() / f"{name}.safetensors"
        if not file.is_file():
            raise Unavailable(f"the weights {file} are missing")
        return file

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(f"timm/{name}", HUB_FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(f"timm/{name}", HUB_FILE))
    except Exception as error:  # the hub's errors share no base class
        raise Unavailable(
            f"the weights of {name} could not be downloaded from huggingface.co ({type(error).__name__}). "
            f"Check the network, or put {name}.safetensors in a folder named by {FOLDER_VARIABLE}."
        ) from error
