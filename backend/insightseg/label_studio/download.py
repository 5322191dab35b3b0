"""Downloading from the web, within limits of address, size and time, and with no credentials of ours."""

import base64
import time
from urllib.parse import unquote_to_bytes

import httpx

from insightseg.label_studio.addresses import AddressGuard
from insightseg_core.data.limits import MAX_IMAGE_BYTES
from insightseg_core.errors import InputError, InsightSegError, LimitError

MAX_SECONDS = 90
MAX_REDIRECTS = 5
TIMEOUT = httpx.Timeout(30, connect=10)
_PASSING = (408, 409, 421, 423, 424, 425, 429)  # Label Studio's proxy answers 424 for any fault of a storage


class FetchError(InsightSegError):
    """An image could not be downloaded. It may work later."""


class RefusedError(InputError):
    """The host did not accept the credentials in an image's address."""


class Downloader:
    def __init__(self, guard: AddressGuard) -> None:
        self._guard = guard
        # A bare transport keeps no cookies and uses no proxy. Connections are pooled by address, so one that stayed
        # open could serve a second name that its certificate was never checked for.
        self._transport = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))

    def get(self, url: httpx.URL, deadline: float) -> bytes:
        """`deadline` is on the `time.monotonic` clock."""
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = self._open(url)
                try:
                    if not response.has_redirect_location:
                        return read_body(response, url.host, deadline)
                finally:
                    response.close()
            except (httpx.HTTPError, OSError) as error:
                raise FetchError(f"cannot download the image from {url.host}: {error}") from error
            url = url.join(response.headers["location"])
        raise InputError(f"the image's address redirects more than {MAX_REDIRECTS} times")

    def _open(self, url: httpx.URL) -> httpx.Response:
        if url.scheme not in ("http", "https") or not url.host:
            raise InputError(f"images are not fetched from {url.scheme}: addresses")
        host = url.raw_host.decode()

        def send(address: str) -> httpx.Response:
            request = httpx.Request(
                "GET",
                url.copy_with(host=address),
                headers={"Host": url.netloc.decode(), "User-Agent": "InsightSeg", "Accept": "image/*,*/*"},
                extensions={"sni_hostname": host, "timeout": TIMEOUT.as_dict()},
            )
            if url.userinfo:
                request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
            return self._transport.handle_request(request)

        *addresses, last = self._guard.resolve(host, url.port or (443 if url.scheme == "https" else 80))
        for address in addresses:
            try:
                return send(address)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return send(last)


def read_data_url(url: str) -> bytes:
    kind, _, body = url.partition(",")
    try:
        data = unquote_to_bytes(body)
        return base64.b64decode(data + b"==") if kind.lower().endswith(";base64") else data
    except ValueError as error:
        raise InputError(f"the image's data: URL is malformed: {error}") from error


def read_body(response: httpx.Response, source: str, deadline: float) -> bytes:
    """The body of a successful reply. Messages name only `source`, because an address may hold a signature."""
    if not response.is_success:
        passing = response.is_server_error or response.status_code in _PASSING
        lasting = RefusedError if response.status_code in (400, 401, 403) else InputError  # S3's expired token is a 400
        raise (FetchError if passing else lasting)(f"{source} answered HTTP {response.status_code} for the image")
    if response.headers.get("content-encoding", "identity").lower() not in ("identity", "gzip"):
        raise InputError(f"{source} sent the image in an unsupported Content-Encoding")  # nested ones can be bombs
    too_large = LimitError(f"the image is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
    if int(response.headers.get("content-length", 0)) > MAX_IMAGE_BYTES:
        raise too_large
    chunks, size = [], 0
    for chunk in response.iter_bytes():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_IMAGE_BYTES:
            raise too_large
        if time.monotonic() > deadline:
            raise FetchError(f"{source} took over {MAX_SECONDS} seconds to send the image")
    return b"".join(chunks)
