import gzip
import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from cbidr_sql.images.errors import NotAnImage
from cbidr_sql.images.formats.signatures import is_surely_one_frame
from cbidr_sql.images.headers import HEAD_BYTES, read_header, recognise
from tests.images.samples import GREY, dataset_of, dicom, header_of, item, nifti, pillow, written


def test_formats_are_known_by_their_first_bytes():
    files = {name: pillow(GREY, name) for name in ("PNG", "JPEG", "TIFF", "BMP", "WebP", "GIF")}
    files |= {"PGM": pillow(GREY, "PPM"), "NIfTI": gzip.compress(nifti(GREY))}
    files["DICOM"] = files["TIFF"][:128] + dicom(GREY)[128:]
    assert [recognise(data[:HEAD_BYTES]) for data in files.values()] == list(files)


@pytest.mark.parametrize(
    "data", [b"%PDF-1.7", b"BMI,age,sex,smoker\n", b"P1 benign\n", b"\0\5\x16\7", gzip.compress(bytes(999), mtime=0)]
)
def test_other_files_are_not_images(data):
    assert recognise(data) is None
    with pytest.raises(NotAnImage):
        header_of(data)


@pytest.mark.parametrize("kind", [uid.BasicTextSRStorage, uid.EncapsulatedPDFStorage, uid.MediaStorageDirectoryStorage])
def test_other_dicom_objects_are_not_images(kind):
    report = item(SOPClassUID=kind, SOPInstanceUID="1.2.3")
    report.ensure_file_meta()
    with pytest.raises(NotAnImage, match=kind.name):
        header_of(written(report, uid.ExplicitVRLittleEndian))


def test_one_frame_is_promised_only_where_the_reader_agrees():
    def with_frames(count, syntax):
        return written(dataset_of(np.stack([GREY] * count).squeeze(), NumberOfFrames=count), syntax)

    syntaxes = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian
    lookalike = np.tile(np.array([0x28, 8, 2, 0], np.uint16), (8, 2))  # pixels that spell Number of Frames
    singles = [pillow(GREY, name) for name in ("PNG", "JPEG", "BMP", "PPM")]
    singles += [dicom(GREY), dicom(lookalike), *(with_frames(1, syntax) for syntax in syntaxes)]
    assert all(is_surely_one_frame(data) and header_of(data).frames == 1 for data in singles)

    more = {"save_all": True, "append_images": [Image.fromarray(255 - GREY)]}
    several = [pillow(GREY, name, **more) for name in ("PNG", "GIF", "TIFF", "WebP")]
    hidden = uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian
    several += [with_frames(count, syntax) for count in (2, 10) for syntax in (*syntaxes, *hidden)]
    assert not any(is_surely_one_frame(data) or header_of(data).frames == 1 for data in several)


def test_one_frame_in_real_dicom_files(shared_data):
    files = [file.read_bytes() for file in (shared_data / "dicom").glob("*.dcm")]
    promised = [header_of(data).frames for data in files if is_surely_one_frame(data)]
    assert set(promised) == {1}


def test_facts():
    ids = {"PatientID": "007 ", "StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "Modality": "MR"}
    coronal = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1], "ImagePositionPatient": [1, 2.5, 3]}
    header = header_of(dicom(GREY, **ids, **coronal, PatientSex="F", SliceLocation=-9))
    assert (header.patient, header.study, header.series, header.modality) == ("007", "1.2", "1.3", "MR")
    assert (header.slice_position, header.sex, header.age) == (2.5, "F", None)


@pytest.mark.parametrize(
    ("attributes", "age"),
    [
        ({"PatientAge": "057Y"}, 57),
        ({"PatientAge": "018M"}, 1.5),
        ({"PatientAge": "000Y"}, None),
        ({"PatientBirthDate": "19600302", "StudyDate": "20200301"}, 59),
        ({"PatientBirthDate": "19000101", "StudyDate": "20200301"}, None),
    ],
)
def test_age(attributes, age):
    assert header_of(dicom(GREY, **attributes)).age == age


def test_tags_keep_technique_and_nothing_of_a_person():
    texts = ("PatientName", "OtherPatientIDs", "AccessionNumber", "InstitutionName", "SeriesDescription")
    dataset = dataset_of(GREY, **dict.fromkeys(texts, "SECRET"), StudyDate="19990102", PatientWeight=71.25)
    dataset.private_block(0x0019, "maker", create=True).add_new(1, "CS", "SECRET")
    dataset.update({"KVP": "120", "ImageType": ["A", "B"], "Manufacturer": "Ac#me", "SliceThickness": "7777"})
    tags = header_of(written(dataset).replace(b"Ac#me", b"Ac\0me").replace(b"7777", b"NaN ")).tags
    assert (tags["KVP"], tags["ImageType"], tags["Manufacturer"]) == (120, ["A", "B"], "Acme")
    text = json.dumps(tags, allow_nan=False)
    assert [word for word in ("SECRET", "1999", "71.25", "1.2.3") if word in text] == []


def test_the_pixels_are_not_read():
    class Counting(BytesIO):
        total = 0

        def read(self, size=-1):
            data = super().read(size)
            self.total += len(data)
            return data

    large = GREY.repeat(20, 0).repeat(20, 1)
    for data in (dicom(large), nifti(large), pillow(large, "TIFF"), pillow(large, compress_level=0)):
        file = Counting(data)
        assert read_header(file).frames == 1
        assert file.total < len(data) / 20
