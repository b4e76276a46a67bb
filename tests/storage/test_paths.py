"""A path on a disk and one in a bucket give the same answers."""

import os

import boto3
import pytest

from headrace import HeadraceError
from headrace.storage.downloads import local_path
from headrace.storage.files import files_in
from headrace.storage.paths import as_path, child_names, delete_folder, read_range, size_of, write_file, writing
from headrace.storage.registry import create_exclusively
from headrace.storage.s3 import S3Store


@pytest.fixture
def bucket(moto):
    boto3.client("s3").create_bucket(Bucket="paths")
    return as_path("s3://paths/data")


@pytest.fixture(params=["disk", "bucket"])
def folder(request):
    return as_path("data") if request.param == "disk" else request.getfixturevalue("bucket")


def test_a_file_is_read_whole_in_ranges_and_as_a_stream(folder):
    file = folder / "notes" / "a.txt"
    assert not file.is_file()
    write_file(file, b"hel", b"lo")
    assert (file.name, file.suffix, file.parent) == ("a.txt", ".txt", folder / "notes")
    assert file.is_file() and not file.is_dir()
    assert folder.is_dir() and not folder.is_file()
    assert (size_of(file), file.read_bytes(), local_path(file).read_bytes()) == (5, b"hello", b"hello")
    assert [read_range(file, start, 3) for start in (1, 3, 9)] == [b"ell", b"lo", b""]
    with file.open("rb") as opened:
        opened.seek(-2, os.SEEK_END)
        assert opened.read() == b"lo"


def test_a_folder_is_listed_and_deleted_without_its_namesakes(folder):
    for name in ("a/part-10", "a/part-2", "a/deep/x", "ab/other"):
        write_file(folder / name)
    files = files_in(folder / "a")
    assert list(files) == ["deep/x", "part-2", "part-10"]
    assert files["part-2"] == folder / "a/part-2"
    assert files["part-2"].read_bytes() == b""
    assert list(files_in(folder / "a/part-*")) == ["part-2", "part-10"]
    assert sorted(child_names(folder / "a")) == ["deep", "part-10", "part-2"]
    delete_folder(folder / "a")
    assert (child_names(folder), child_names(folder / "a")) == (["ab"], [])


def test_a_write_that_fails_leaves_the_old_content(folder):
    write_file(folder / "a", b"old")
    with pytest.raises(ZeroDivisionError), writing(folder / "a") as opened:
        opened.write(b"new")
        raise ZeroDivisionError
    assert (child_names(folder), (folder / "a").read_bytes()) == (["a"], b"old")


def test_only_the_first_writer_creates_a_file(folder):
    assert create_exclusively(folder / "a", b"first")
    assert not create_exclusively(folder / "a", b"second")
    assert (child_names(folder), (folder / "a").read_bytes()) == (["a"], b"first")


def test_a_listed_object_that_has_changed_is_not_read(bucket):
    write_file(bucket / "a", b"old")
    listed = files_in(bucket)["a"]
    write_file(bucket / "a", b"new")
    with pytest.raises(HeadraceError, match="changed while it was read"):
        listed.read_bytes()


@pytest.mark.parametrize(("is_buffered", "expected_requests"), [(True, 1), (False, 3)])
def test_only_a_buffered_path_keeps_an_objects_start(bucket, monkeypatch, is_buffered, expected_requests):
    write_file(bucket / "a", b"hello")
    file = (bucket / "a").buffered() if is_buffered else bucket / "a"
    requests = []
    read = S3Store.read
    monkeypatch.setattr(S3Store, "read", lambda *arguments: requests.append(arguments) or read(*arguments))
    for _ in range(3):
        with file.open("rb") as opened:
            assert opened.read(2) == b"he"
    assert len(requests) == expected_requests
