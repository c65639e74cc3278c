import pytest

from intentgym.core.io.file_formats import FileFormat

FORMAT = FileFormat(
    "sample", 3, "sample file", migrations={1: lambda header: header | {"size_m": header["size_cm"] / 100}}
)


@pytest.mark.parametrize(("version", "fields"), [(1, {"size_cm": 50}), (2, {"size_m": 0.5}), (3, {"size_m": 0.5})])
def test_validate_header_migrates_old_versions(version, fields):
    assert FORMAT.validate_header({"format": "sample", "format_version": version, **fields}, "f")["size_m"] == 0.5


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ([], "f is not a sample file"),
        ({"format": "other", "format_version": 1}, "no header of the format 'sample'"),
        ({"format": "sample", "format_version": 4}, "format version 4, and this intentgym reads up to 3"),
        ({"format": "sample", "format_version": "1"}, "format version '1'"),
        ({"format": "sample"}, "format version None"),
    ],
)
def test_validate_header_rejects_other_formats_and_versions(header, message):
    with pytest.raises(ValueError, match=message):
        FORMAT.validate_header(header, "f")
