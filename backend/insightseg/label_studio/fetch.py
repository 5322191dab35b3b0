"""A task's image, from wherever the task says it is. The backend's own disk is never read."""

import base64
import hashlib
import re
import threading
import time
from dataclasses import replace
from urllib.parse import unquote

import httpx
from cachetools import LRUCache

from insightseg.label_studio.addresses import AddressGuard
from insightseg.label_studio.config import LabelConfig
from insightseg.label_studio.download import (
    MAX_SECONDS,
    TIMEOUT,
    Downloader,
    FetchError,
    RefusedError,
    read_body,
    read_data_url,
)
from insightseg.label_studio.messages import Task
from insightseg.label_studio.session import NotFoundError
from insightseg.label_studio.settings import HOW_TO_CONNECT, LabelStudioSettings
from insightseg_core.data.images import Picture, decode_picture
from insightseg_core.errors import InputError, InsightSegError

__all__ = ["FetchError", "ImageFetcher"]

_KEPT_PICTURES = 32  # at most 5 MB each
_KEPT_BYTES = 256 * 2**20  # a large image keeps its file, from which its detail is read
_UPLOAD = r"/data/upload/\d+/"
_LOCAL_FILE = r"/data/local-files/?\?"
_SERVED = re.compile(  # the token is not lent to any other part of Label Studio
    rf"{_UPLOAD}|{_LOCAL_FILE}|/data/upload/|/storage-data/uploaded/|/(tasks|projects)/\d+/(presign|resolve)/|/static/"
)
_CLOUD_SCHEMES = ("s3", "gs", "azure-blob", "azure-spi")


class ImageFetcher:
    """Thread-safe. Keep one for each process: it holds connections and the latest pictures."""

    def __init__(self, settings: LabelStudioSettings) -> None:
        self._studio = settings.client()
        self._web = Downloader(AddressGuard(settings.allowed_hosts))
        self._kept: LRUCache[bytes, Picture] = LRUCache(_KEPT_BYTES, _size_of)
        self._lock = threading.Lock()

    def picture(self, task: Task, config: LabelConfig, *, reuse: bool = False) -> Picture:
        """With `reuse`, an image fetched lately is taken to be unchanged, as it is between one click and the next."""
        try:
            url = config.image_url(task.data)
            key = hashlib.sha256(url.encode(errors="replace")).digest()
            with self._lock:
                kept = self._kept.get(key)
            unchanging = url.startswith("data:") or re.match(_UPLOAD, url)  # an upload's name is unique
            if kept is None or not (reuse or unchanging):
                data = self.read(url, task.id)
                if kept is None or kept.digest != hashlib.sha256(data).hexdigest():
                    kept = decode_picture(data, "the image")
        except InsightSegError as error:
            error.args = (f"{task.name}: {error}",)
            raise
        with self._lock:
            self._kept[key] = kept
        return replace(kept, name=task.name)

    def read(self, url: str, task_id: int) -> bytes:
        deadline = time.monotonic() + MAX_SECONDS
        scheme = url[:20].partition(":")[0].lower() if ":" in url[:20] else ""
        try:
            if scheme == "data":
                return read_data_url(url)
            if scheme in _CLOUD_SCHEMES:
                uri = base64.urlsafe_b64encode(url.encode()).decode()
                return self._from_studio(f"/tasks/{task_id}/presign/?fileuri={uri}", deadline)
            if scheme in ("http", "https"):
                return self._from_address(httpx.URL(url), deadline)
            if path := self._served_path(f"/data/{url}" if url.startswith("upload/") else url):
                return self._from_studio(path, deadline)
        except (httpx.InvalidURL, OverflowError, ValueError) as error:
            raise InputError(f"the image's address is malformed: {error}") from error
        raise InputError(
            f"the image's address ({url[:80]}) is not an upload, a Label Studio storage, or an http(s) or data: URL"
        )

    def _from_address(self, url: httpx.URL, deadline: float) -> bytes:
        if self._studio and (path := self._served_path(url.raw_path.decode())):
            own = httpx.URL(self._studio.url)
            if (url.scheme, url.host, url.port) == (own.scheme, own.host, own.port):
                return self._from_studio(path, deadline)
            if re.match(f"{_UPLOAD}|{_LOCAL_FILE}", path):
                # With HOST set, Label Studio writes its public address into tasks; the backend may know another.
                try:
                    return self._from_studio(path, deadline)
                except NotFoundError:
                    pass
        return self._web.get(url, deadline)

    def _served_path(self, path: str) -> str | None:
        """The path below Label Studio's address, if it is one that images are served from."""
        prefix = httpx.URL(self._studio.url).path.rstrip("/") if self._studio else ""
        path = path if _SERVED.match(path) else path.removeprefix(prefix)
        climbs = ".." in re.split(r"[/\\;#]", unquote(path.partition("?")[0]))
        return path if _SERVED.match(path) and not climbs else None

    def _from_studio(self, path: str, deadline: float) -> bytes:
        if self._studio is None:
            raise FetchError(f"the image is served by Label Studio; {HOW_TO_CONNECT}")
        path = path.replace("/local-files?", "/local-files/?")
        with self._studio.stream("GET", path, timeout=TIMEOUT) as response:
            if response.status_code in (httpx.codes.FORBIDDEN, httpx.codes.NOT_FOUND):
                raise _refusal(path, response.status_code)
            if not response.has_redirect_location:
                return read_body(response, "Label Studio", deadline)
            target = response.url.join(response.headers["location"])
        try:
            return self._web.get(target, deadline)
        except RefusedError as error:  # Label Studio signed this address, and its credentials may be renewed
            raise FetchError(str(error)) from error


def _refusal(path: str, status: int) -> InsightSegError:
    missing, cloud = status == httpx.codes.NOT_FOUND, "fileuri=" in path
    if re.match(_LOCAL_FILE, path):
        advice = (
            "the file must lie under Label Studio's LOCAL_FILES_DOCUMENT_ROOT, in a Local files storage of the project"
            if missing
            else "start Label Studio with LOCAL_FILES_SERVING_ENABLED=true"
        )
    elif cloud:
        path, advice = "the cloud address", "the project needs a source storage for that bucket, under Cloud Storage"
    else:
        advice = "the file is gone, or the user of LABEL_STUDIO_API_KEY may not see its project"
    message = f"Label Studio answered HTTP {status} for {path[:200]}; {advice}"
    # A 404 is also the answer while a storage cannot sign addresses.
    return NotFoundError(message) if missing and not cloud else FetchError(message)


def _size_of(picture: Picture) -> int:
    """What it is charged in the cache, which can always take one."""
    return min(max(picture.pixels.nbytes + len(picture.file), _KEPT_BYTES // _KEPT_PICTURES), _KEPT_BYTES)
