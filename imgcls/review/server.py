"""The page's server: on loopback, behind a token, and for one run's photos only."""

import hmac
import io
import logging
import secrets
import socket
import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request
from werkzeug.serving import BaseWSGIServer, make_server

from imgcls.data.formats import UnreadableImageError
from imgcls.errors import ImgclsError
from imgcls.report.pictures import encode, thumbnail
from imgcls.review.desk import Desk
from imgcls.run import Run
from imgcls.tables import TableWriter

LOOPBACK = "127.0.0.1"
SIDES = {"small": 320, "large": 1280, "whole": 8192}
PAGE, LARGEST_REQUEST = 96, 2**20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(run: Run, paths: Sequence[str], port: int) -> None:
    desk = Desk(run, paths)
    server, address = listen(desk, port)
    threading.Thread(target=desk.prepare, daemon=True).start()
    print(f"Open {address}", flush=True)
    print(f"Each decision is saved at once in {run.path}/corrections.csv. Ctrl-C ends the review.")
    server.serve_forever()  # until Ctrl-C
    print(f"\nTo train with the corrections:\n{desk.command}")


def listen(desk: Desk, port: int = 0) -> tuple[BaseWSGIServer, str]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its lines would show the token
    token = secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise ImgclsError(f"--port {port} cannot be used: {error}") from None
    with listener:
        server = make_server(LOOPBACK, port, _app(desk, token), True, fd=listener.fileno())
        return server, f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/"


def _app(desk: Desk, token: str) -> Flask:
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config |= {"TRUSTED_HOSTS": [LOOPBACK, "localhost"], "MAX_CONTENT_LENGTH": LARGEST_REQUEST}

    @app.before_request
    def admit() -> None:
        origin, given = request.headers.get("Origin"), request.path.split("/")[1]
        is_ours = origin is None or urlsplit(origin).netloc == request.host
        if not (is_ours and hmac.compare_digest(given.encode(errors="replace"), token.encode())):
            abort(403, "Open the address that imgcls review printed, with its token.")

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update(HEADERS)
        is_photo = response.mimetype == "image/jpeg"  # its address names its content
        response.headers["Cache-Control"] = "private, max-age=3600" if is_photo else "no-store"
        return response

    @app.errorhandler(ImgclsError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> tuple[dict, int]:
        return {"error": str(error)}, 400

    def photo_of(digest: str) -> Any:
        return desk.photos.get(digest) or abort(404)

    @app.get(f"/{token}/")
    def page() -> Response:
        return app.send_static_file("review.html")

    @app.get(f"/{token}/state")
    def state() -> dict:
        return desk.state()

    @app.get(f"/{token}/queue/<any(wrong, alike, new, test, decided):name>/<int:start>")
    def queue(name: str, start: int) -> dict:
        return desk.page(name, start, PAGE)

    @app.get(f"/{token}/near/<digest>")
    def near(digest: str) -> list:
        return desk.neighbours(photo_of(digest).digest)

    @app.get(f"/{token}/<any(small, large, whole, map):kind>/<digest>")
    def picture(kind: str, digest: str) -> Response:
        photo = photo_of(digest)
        if kind == "map" and (desk.is_blind(photo) or not desk.eye.model.card.has_maps):
            abort(404)
        try:
            if kind == "map":
                image = desk.eye.explained(photo, SIDES["large"] // 2)
            else:
                image = thumbnail(desk.eye.picture(photo, SIDES[kind]), SIDES[kind])
        except UnreadableImageError:
            abort(404)
        return Response(encode(image, quality=92), mimetype="image/jpeg")

    @app.post(f"/{token}/decisions")
    def decisions() -> dict:
        given = request.get_json()
        if not (isinstance(given, list) and all(map(_is_a_decision, given))):
            abort(400)
        desk.decide([one | {"id": photo_of(one["id"]).digest} for one in given])
        return desk.state()

    @app.get(f"/{token}/labels.csv")
    def labels() -> Response:
        text, heading = io.StringIO(), "labels" if desk.targets.multi_label else "label"
        table = TableWriter(text, ("path", heading, "split", "group"))
        for row in desk.corrected():
            table.write(row | {heading: row["label"]})
        return Response(text.getvalue().encode(errors="backslashreplace"), mimetype="text/csv")

    return app


def _is_a_decision(given: object) -> bool:
    if not (isinstance(given, dict) and isinstance(given.get("id"), str)):
        return False
    names = given.get("labels")
    return names is None or (isinstance(names, list) and all(isinstance(n, str) for n in names))
