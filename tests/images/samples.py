"""Small files of every format, made from arrays."""

from io import BytesIO

import nibabel
import numpy as np
import tifffile
from PIL import Image
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.encaps import encapsulate

from cbidr_sql.images.headers import read_header

# Short of both ends of the range, so that a stretch would show.
GREY = np.random.default_rng(0).integers(20, 201, (24, 32), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(20, 201, (24, 32, 3), dtype=np.uint8)


def header_of(data):
    return read_header(BytesIO(data))


def pillow(image, format="PNG", **options):
    out = BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(out, format, **options)
    return out.getvalue()


def tiff(array, **options):
    out = BytesIO()
    tifffile.imwrite(out, array, **options)
    return out.getvalue()


def nifti(array, affine=None, kind=nibabel.Nifti1Image, **fields):
    data = kind(array, np.eye(4) if affine is None else affine).to_bytes()
    size = kind.header_class.sizeof_hdr
    header = kind.header_class(data[:size])
    for name, value in fields.items():
        header[name] = value
    return header.binaryblock + data[size:]


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def dataset_of(array, photometric="MONOCHROME2", **attributes):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(array, photometric, 8 * array.itemsize, generate_instance_uid=False)
    dataset.update(attributes)
    return dataset


def written(dataset, syntax=None):
    dataset.file_meta.TransferSyntaxUID = syntax or dataset.file_meta.TransferSyntaxUID
    out = BytesIO()
    dcmwrite(out, dataset, enforce_file_format=True)
    return out.getvalue()


def dicom(array, photometric="MONOCHROME2", **attributes):
    return written(dataset_of(array, photometric, **attributes))


def compressed_dicom(array, syntax, streams, photometric="MONOCHROME2", **attributes):
    dataset = dataset_of(array, photometric, **attributes)
    dataset.PixelData = encapsulate(streams)
    dataset["PixelData"].VR = "OB"
    return written(dataset, syntax)
