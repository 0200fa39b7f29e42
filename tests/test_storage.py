import contextlib

import pyarrow.fs
import pytest

from imgcls import storage


def test_an_interrupted_upload_leaves_the_earlier_file(s3_bucket, monkeypatch):
    storage.write_bytes(location := f"{s3_bucket}/interrupted/summary.json", b"whole")
    filesystem, _ = storage._s3(location)

    class Interrupting:
        def __getattr__(self, name):
            return getattr(filesystem, name)

        @contextlib.contextmanager
        def open_output_stream(self, *arguments, **options):
            with filesystem.open_output_stream(*arguments, **options) as stream:
                stream.write(b"ha")
                raise KeyboardInterrupt
                yield

    monkeypatch.setattr(storage, "_s3_filesystem", lambda *_: Interrupting())
    with pytest.raises(KeyboardInterrupt):
        storage.write_bytes(location, b"half")
    assert storage.read_bytes(location) == b"whole"
    assert storage.list_names(storage.parent(location)) == ["summary.json"]


def test_a_bucket_is_reached_in_its_own_region(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setattr(pyarrow.fs, "resolve_s3_region", lambda bucket: "eu-west-2")
    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", dict)
    assert storage._s3_filesystem.__wrapped__("bucket", None)["region"] == "eu-west-2"
    assert (
        storage._s3_filesystem.__wrapped__("bucket", "http://127.0.0.1:9")["region"] == "us-east-1"
    )
