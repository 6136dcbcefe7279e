"""Objects under a folder or an `s3://` prefix, behind one interface."""

from __future__ import annotations

import hashlib
import os
import posixpath
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .errors import DalSegnoError, DataError
from .locations import S3, is_s3, split_s3

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CHUNK = 1 << 20


class StoreUnavailable(DalSegnoError):
    """The store did not answer, or answered with a fault of its own. Trying again may help."""


class Stored(NamedTuple):
    key: str
    size: int
    stamp: str  # changes when the content does: the modification time or the ETag


class Store(ABC):
    """Keys are relative, with `/` between their parts; the key `""` is the store's own location.

    A missing object raises FileNotFoundError and a forbidden one PermissionError.
    """

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def uri(self, key: str) -> str:
        if key.startswith("/") or ".." in key.split("/"):
            raise DalSegnoError(f"'{key}' leads out of {self.url}")
        return f"{self.url}/{key}".rstrip("/")

    @abstractmethod
    def stat(self, key: str) -> Stored: ...

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Stored]:
        """Every object below `folder`, at any depth."""

    @abstractmethod
    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        """In chunks, from an offset that lies within the object."""

    @abstractmethod
    def upload(self, source: Path, key: str) -> None:
        """The object appears whole or not at all."""

    @abstractmethod
    def download(self, key: str, target: Path) -> None:
        """The file appears whole or not at all."""

    @abstractmethod
    def delete(self, folder: str) -> None:
        """Remove everything below `folder`, unfinished uploads included."""

    def write(self, key: str, content: bytes) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            self.upload(Path(file.name), key)

    def read(self, key: str) -> bytes:
        return b"".join(self.stream(key))

    def exists(self, key: str) -> bool:
        try:
            self.stat(key)
        except FileNotFoundError:
            return False
        return True


def open_store(url: str) -> Store:
    return S3Store(url) if is_s3(url) else FolderStore(url)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def walk(
    root: str, wanted: Callable[[str], bool] = bool, on_error: Callable[[OSError], object] | None = None
) -> Iterator[str]:
    """The relative names of the files below a folder, through links but never in circles. `wanted` gets each part."""
    seen = set()
    for here, folders, names in os.walk(root, onerror=on_error, followlinks=True):
        seen.add(os.path.realpath(here))
        folders[:] = sorted(name for name in filter(wanted, folders) if os.path.realpath(f"{here}/{name}") not in seen)
        prefix = f"{os.path.relpath(here, root)}/".removeprefix("./")
        yield from (prefix + name for name in sorted(filter(wanted, names)))


class FolderStore(Store):
    def _path(self, key: str) -> Path:
        return Path(self.uri(key) or "/")

    def stat(self, key: str) -> Stored:
        path = self._path(key)
        if not path.is_file():
            raise FileNotFoundError(str(path))
        status = path.stat()
        return Stored(key, status.st_size, str(status.st_mtime_ns))

    def list(self, folder: str = "") -> Iterator[Stored]:
        for name in walk(str(self._path(folder))):
            with suppress(FileNotFoundError):  # a dangling link, or a file that has just gone
                yield self.stat(posixpath.normpath(posixpath.join(folder, name)))

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        with self._path(key).open("rb") as file:
            file.seek(start)
            while chunk := file.read(CHUNK):
                yield chunk

    def upload(self, source: Path, key: str) -> None:
        try:
            with replacing(self._path(key)) as scratch:
                shutil.copyfile(source, scratch)
                flush_to_disk(scratch)
        except OSError as error:
            raise StoreUnavailable(f"cannot write {self.uri(key)}: {error.strerror}") from error

    def download(self, key: str, target: Path) -> None:
        with replacing(target) as scratch:
            shutil.copyfile(self._path(key), scratch)

    def delete(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._path(folder))


class S3Store(Store):
    def _locate(self, key: str) -> tuple[str, str]:
        return split_s3(self.uri(key))

    def _locate_folder(self, folder: str) -> tuple[str, str]:
        bucket, key = self._locate(folder)
        return bucket, f"{key}/" if key else ""

    @contextmanager
    def _client(self, key: str) -> Iterator[S3Client]:
        from boto3.exceptions import Boto3Error, S3UploadFailedError
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

        uri = self.uri(key)
        try:
            yield _s3_client()
        except (ClientError, S3UploadFailedError) as error:
            reply = getattr(error if isinstance(error, ClientError) else error.__context__, "response", {})
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status == 404:
                raise FileNotFoundError(f"{uri} does not exist") from error
            if status == 412:
                raise DataError(f"'{uri}' has changed since this job indexed it") from error
            if status in (401, 403):
                raise PermissionError(f"access to {uri} was denied; check the AWS_* keys") from error
            raise StoreUnavailable(f"{uri}: {error}") from error
        except NoCredentialsError as error:
            raise PermissionError(f"no credentials for {uri}; set the AWS_* keys") from error
        except ParamValidationError as error:
            raise FileNotFoundError(f"{uri} does not exist") from error
        except (BotoCoreError, Boto3Error) as error:
            raise StoreUnavailable(f"{uri}: {error}") from error

    def stat(self, key: str) -> Stored:
        bucket, name = self._locate(key)
        with self._client(key) as s3:
            head = s3.head_object(Bucket=bucket, Key=name)
        return Stored(key, head["ContentLength"], head["ETag"].strip('"'))

    def list(self, folder: str = "") -> Iterator[Stored]:
        bucket, prefix = self._locate_folder(folder)
        with suppress(FileNotFoundError), self._client(folder) as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):
                        key = f"{S3}{bucket}/{item['Key']}".removeprefix(f"{self.url}/")
                        yield Stored(key, item["Size"], item["ETag"].strip('"'))

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        bucket, name = self._locate(key)
        part: dict[str, Any] = {"Range": f"bytes={start}-"} if start else {}  # an empty object has no range at all
        with self._client(key) as s3:
            yield from s3.get_object(Bucket=bucket, Key=name, **part)["Body"].iter_chunks(CHUNK)

    def read_range(self, key: str, span: range, stamp: str) -> bytes:
        """Bytes of the version that has this stamp. Raises DataError if another has taken its place."""
        bucket, name = self._locate(key)
        with self._client(key) as s3:
            wanted = f"bytes={span.start}-{span.stop - 1}"
            return s3.get_object(Bucket=bucket, Key=name, Range=wanted, IfMatch=f'"{stamp}"')["Body"].read()

    def upload(self, source: Path, key: str) -> None:
        with self._client(key) as s3:
            s3.upload_file(str(source), *self._locate(key))

    def download(self, key: str, target: Path) -> None:
        with self._client(key) as s3, replacing(target) as scratch:
            s3.download_file(*self._locate(key), str(scratch))

    def delete(self, folder: str) -> None:
        bucket, prefix = self._locate_folder(folder)
        keys = [self._locate(stored.key)[1] for stored in self.list(folder)]
        with suppress(FileNotFoundError), self._client(folder) as s3:
            for key in keys:
                s3.delete_object(Bucket=bucket, Key=key)
            for upload in s3.list_multipart_uploads(Bucket=bucket, Prefix=prefix).get("Uploads", []):
                s3.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])


@cache
def _s3_client() -> S3Client:
    import boto3
    from botocore.config import Config

    config = Config(
        signature_version="s3v4",
        connect_timeout=5,
        retries={"mode": "standard", "max_attempts": 2},
        max_pool_connections=32,
    )
    return boto3.Session().client("s3", config=config)
