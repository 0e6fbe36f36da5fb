"""A DICOM file with only what it takes to decode and describe it."""

from io import BytesIO

from pydicom import DataElement, Dataset, dcmread

# Those of the acquisition, the geometry, the display and the pixels. None is private, or about the patient.
_GROUPS = (0x0002, 0x0008, 0x0018, 0x0020, 0x0028, 0x0054, 0x2050, 0x3004, 0x5200, 0x7FE0)
_TELLING_VRS = ("AE", "AS", "DA", "DT", "LO", "LT", "PN", "SH", "ST", "TM", "UC", "UI", "UN", "UR", "UT")
_NEEDED = ("CodeValue", "ModalityLUTType", "RescaleType", "SOPClassUID", "TransferSyntaxUID")


def stripped(data: bytes) -> bytes:
    dataset = dcmread(BytesIO(data), force=True)
    dataset.file_meta.walk(_strip)
    dataset.walk(_strip)
    dataset.preamble = dataset.preamble and bytes(128)
    file = BytesIO()
    dataset.save_as(file)
    return file.getvalue()


def _strip(dataset: Dataset, element: DataElement) -> None:
    if element.tag.group not in _GROUPS or (element.VR in _TELLING_VRS and element.keyword not in _NEEDED):
        del dataset[element.tag]
