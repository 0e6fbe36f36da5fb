"""Which side of the body a DICOM image shows, and from where."""

from collections.abc import Mapping
from typing import Any

from pydicom import Dataset

from cbidr_sql.images.formats.dicom_frames import listed

# Context group 4014, in SNOMED CT and in the older SNOMED RT. A mammogram must have the code; ViewPosition is optional.
_VIEW_CODES = {
    "CC": ("399162004", "R-10242"),
    "XCCL": ("399192008", "R-1024A"),
    "XCCM": ("399101009", "R-1024B"),
    "FB": ("399196006", "R-10244"),
    "MLO": ("399368009", "R-10226"),
    "ML": ("399260004", "R-10224"),
    "LM": ("399352003", "R-10228"),
    "LMO": ("399099002", "R-10230"),
    "SIO": ("399188001", "R-102D0"),
    "ISO": ("441555000", "R-40AAA"),
}


def laterality(tags: Mapping[str, Any]) -> str | None:
    stated = tags.get("FrameLaterality") or tags.get("ImageLaterality") or tags.get("Laterality")
    return stated.upper() if isinstance(stated, str) else None


def view(dataset: Dataset, tags: Mapping[str, Any]) -> str | None:
    items = listed(dataset.get("ViewCodeSequence"))
    code = items[0].get("CodeValue") if items and isinstance(items[0], Dataset) else None
    stated = next((name for name, codes in _VIEW_CODES.items() if code in codes), tags.get("ViewPosition"))
    return stated.upper() if stated and isinstance(stated, str) else None
