"""Fetching one URL within a size and a time, whatever the server does."""

import contextlib
import functools
import threading
import time
from concurrent.futures import Future

import requests
import urllib3
from requests.adapters import HTTPAdapter

from imgcls.errors import ImgclsError

RETRIES = 3
BACKOFF_SECONDS = 0.5
BUSY = (429, 500, 502, 503, 504)
LONGEST_RETRY_AFTER = 120
SLOWEST_FILE = 4  # time-outs: a server that drips bytes must not hold a thread for ever


class BusyError(ImgclsError):
    wait = 0.0


def new_session(hosts: int, per_host: int) -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = "imgcls (image set downloader)"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(hosts, per_host))
    return session


def fetch(session: requests.Session, url: str, max_bytes: int, timeout: float) -> bytes:
    """urllib3's own retries would read each error page whole, however large or slow."""
    attempt = functools.partial(_within_deadline, session, url, max_bytes, timeout)
    for retry in range(RETRIES):
        try:
            return attempt()
        except (BusyError, requests.ConnectionError, requests.Timeout) as error:
            time.sleep(getattr(error, "wait", 0) or BACKOFF_SECONDS * 2**retry * bool(retry))
    return attempt()


def _within_deadline(session: requests.Session, url: str, max_bytes: int, timeout: float) -> bytes:
    """In a thread that can be left behind, since nothing interrupts a wait for dripping headers."""
    outcome: Future[bytes] = Future()
    deadline = time.monotonic() + SLOWEST_FILE * timeout

    def get() -> None:
        try:
            outcome.set_result(_get(session, url, max_bytes, timeout, deadline))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=get, daemon=True).start()
    try:
        return outcome.result(SLOWEST_FILE * timeout)
    except TimeoutError:
        raise ImgclsError("timed out") from None


def _get(
    session: requests.Session, url: str, max_bytes: int, timeout: float, deadline: float
) -> bytes:
    def check_time() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    def drop_redirects_body(response: requests.Response, **_: object) -> None:
        if response.is_redirect:  # requests would read it whole
            response.close()
            check_time()

    too_large = ImgclsError(f"larger than {max_bytes / 1e6:g} MB")
    hooks = {"response": drop_redirects_body}
    with session.get(url, stream=True, timeout=timeout, hooks=hooks) as response:
        if response.status_code in BUSY:
            busy = BusyError(f"HTTP {response.status_code}")
            with contextlib.suppress(urllib3.exceptions.InvalidHeader):
                busy.wait = min(
                    urllib3.Retry().get_retry_after(response.raw) or 0, LONGEST_RETRY_AFTER
                )
            raise busy
        if response.status_code != 200:
            raise ImgclsError(f"HTTP {response.status_code}")
        if int(response.headers.get("Content-Length", 0)) > max_bytes:
            raise too_large
        content = bytearray()
        while chunk := response.raw.read1(2**16, decode_content=True):
            content += chunk
            if len(content) > max_bytes:
                raise too_large
            check_time()
    return bytes(content)
