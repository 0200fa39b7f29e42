import contextlib
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import picture, read_csv

from imgcls.data.download import PER_HOST, download_lists, read_lists
from imgcls.report.pictures import encode


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, kind = self.server, self.path.split("/")[1]
        server.asked[self.path].append(time.monotonic())
        if kind.startswith("endless"):
            return self.never_end(kind)
        status, headers, body = 200, {}, encode(picture(len(self.path)), "PNG")
        if kind == "busy" and len(server.asked[self.path]) == 1:
            status, headers = 429, {"Retry-After": "1"}
        elif kind == "slow":
            server.waiting.append(1)
            server.most = max(server.most, len(server.waiting))
            time.sleep(0.1)
            server.waiting.pop()
        elif kind == "missing":
            status = 404
        elif kind == "to-file":
            status, headers = 302, {"Location": f"file://{server.local_file}"}
        body = {"page": b"<html>", "huge": body + bytes(200_000), "cut": body[:300]}.get(kind, body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def never_end(self, kind):
        """Until the client hangs up, or for ten seconds."""
        status = {"endless-redirect": "302 Found\r\nLocation: /a", "endless-error": "503 Busy"}
        opening = f"HTTP/1.0 {status[kind]}\r\n\r\n" if kind in status else "HTTP/1.0 200 OK\r\nX: "
        with contextlib.suppress(ConnectionError):
            self.wfile.write(opening.encode())
            for _ in range(200):
                self.wfile.write(b"x")
                time.sleep(0.05)
            self.server.ended.append(kind)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.waiting, server.most = defaultdict(list), [], 0
        server.ended = []
        server.url, server.local_file = f"http://127.0.0.1:{server.server_port}", tmp_path / "x.png"
        picture(0).save(server.local_file)
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def fetch(tmp_path, urls, timeout=2):
    (tmp_path / "cars.csv").write_text("\n".join(urls))
    return download_lists(
        tmp_path / "cars.csv", tmp_path / "out", max_bytes=100_000, timeout=timeout
    )


def test_keeps_only_images_and_lists_the_rest(tmp_path, server):
    good = ["/a/x.jpg", "/bb/x.jpg", "/a/%2e%2e/%2e%2e/evil.py", "/w_1,h_2/x"]
    bad = {
        "/missing": "404",
        "/page": "not an image",
        "/huge": "larger",
        "/cut": "truncated",
        "/to-file": "Schema",
    }
    reasons = {server.url + path: reason for path, reason in bad.items()}
    reasons[f"file://{server.local_file}"] = "http(s)"
    fetch(tmp_path, [server.url + path for path in good] + list(reasons))
    files = [path for path in (tmp_path / "out").rglob("*.*") if path.name != "failures.csv"]
    assert [(path.parent.name, path.suffix) for path in files] == [("cars", ".png")] * 4
    failures = {row["url"]: row["reason"] for row in read_csv(tmp_path / "out" / "failures.csv")}
    assert failures.keys() == reasons.keys()
    assert all(reasons[url] in failures[url] for url in reasons)


def test_waits_as_told_and_resumes(tmp_path, server):
    assert fetch(tmp_path, [f"{server.url}/busy"]).startswith("1 downloaded")
    first, second = server.asked["/busy"]
    assert second - first >= 1
    assert fetch(tmp_path, [f"{server.url}/busy"]).startswith("0 downloaded, 1 already there")
    assert len(server.asked["/busy"]) == 2


def test_no_body_or_header_is_read_past_the_limits(tmp_path, server):
    urls = [f"{server.url}/endless-{kind}" for kind in ("redirect", "error", "header")]
    assert fetch(tmp_path, urls, timeout=0.5).startswith("1 downloaded") and not server.ended
    reasons = [row["reason"] for row in read_csv(tmp_path / "out" / "failures.csv")]
    assert reasons == ["HTTP 503", "timed out"]


def test_parallel_but_polite(tmp_path, server):
    fetch(tmp_path, [f"{server.url}/slow/{n}" for n in range(20)])
    assert 1 < server.most <= PER_HOST


@pytest.mark.parametrize(
    "text",
    [
        "http://h/a,b\nhttp://h/c\n",
        '\ufeff"http://h/a,b";\r\n\r\n;\r\n http://h/c \r\nhttp://h/c',
        'URL\n# cars\n"http://h/a,b"\nhttp://h/c\n',
        'id,url\n1,"http://h/a,b"\n2,http://h/c\n',
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "f40.CSV").write_bytes(text.encode())
    assert [(link.label, link.url) for link in read_lists(tmp_path)] == [
        ("f40", "http://h/a,b"),
        ("f40", "http://h/c"),
    ]
