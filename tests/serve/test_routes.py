"""The routes, in this process."""

import io
import shutil
import socket
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

from cautious import Predictor, extract, load
from cautious.features.encoder import BackboneChoice
from cautious.jobs.policy import PolicyChanges
from cautious.use.journal import Journal
from tests.support import COLOURS, picture, training_counts

pytest.importorskip("fastapi")


def png(colour, seed):
    picture(COLOURS.get(colour, colour), [7, seed]).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


@pytest.fixture
def served(model_path, tmp_path):
    from fastapi.testclient import TestClient

    from cautious.serve.app import create_app
    from cautious.serve.deployment import Deployer
    from cautious.serve.service import Service

    @contextmanager
    def start(audit=0.0, token=None):
        path = shutil.copy(model_path, tmp_path / "model")
        deployer = Deployer(path, BackboneChoice(), PolicyChanges(), print)
        deployer.start()
        with closing(Journal(tmp_path / "journal")) as journal:
            service = Service(deployer, journal, audit)
            app = create_app(service, token)
            with closing(service.batcher), TestClient(app, "http://localhost") as client:
                yield client, service

    return start


def test_concurrent_requests_are_batched_and_get_their_own_decisions(
    served, model_path, monkeypatch
):
    from cautious.features import extraction

    images = [png(colour, seed) for seed in range(16) for colour in COLOURS]
    expected, sizes, real = Predictor(model_path)(images), [], extraction.batch_rows
    monkeypatch.setattr(
        extraction, "batch_rows", lambda *a: sizes.append(len(a[1])) or time.sleep(0.02) or real(*a)
    )
    with served() as (client, _), ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: client.post("/predict", content=body).json(), images))
        form = client.post("/predict", files={"image": ("a.png", images[0])}).json()
    for reply, prediction in zip([*replies, form], [*expected, expected[0]], strict=True):
        assert asdict(prediction).items() <= reply.items()
    assert len({reply["id"] for reply in replies}) == len(images)
    assert max(sizes) > 1


def test_a_replaced_model_is_taken_up_and_a_damaged_one_is_not(served):
    with served() as (client, service), ThreadPoolExecutor(4) as pool:
        path, first = service.deployer.path, client.get("/health").json()["model"]
        replies = [pool.submit(client.post, "/predict", content=png("red", n)) for n in range(60)]
        smaller = load(path).remove_class("blue")
        path.write_bytes(path.read_bytes()[:-9])
        service.deployer.refresh()
        health = client.get("/health").json()["model"]
        assert (health["id"], health["classes"]) == (first["id"], 3)
        assert "damaged" in health["refused_replacement"]
        smaller.save(path, overwrite=True)
        service.deployer.refresh()
        health = client.get("/health").json()["model"]
        assert (health["classes"], health["refused_replacement"]) == (2, None)
        assert {reply.result().status_code for reply in replies} == {200}
        assert (
            client.post("/predict", content=png("red", 0)).json()["model"]
            == health["id"]
            != first["id"]
        )


def test_the_audit_measures_the_error_rate_and_looks_like_any_review(served):
    from prometheus_client.parser import text_string_to_metric_families

    with served(audit=1.0) as (client, service):
        replies = [client.post("/predict", content=png("red", n)).json() for n in range(12)]
        answers = [reply["id"] for reply in replies if reply["answer"] == "red"]
        service.pilot.audit = 0.0
        others = [client.post("/predict", content=png(c, 99)).json() for c in ("red", (0, 0, 0))]
        shown = [
            client.get(f"/review?id={at}").json()["item"] for at in (answers[0], others[1]["id"])
        ]
        assert [list(item) for item in shown] == [["id", "name", "image", "candidates"]] * 2
        assert [len(one["photos"]) for item in shown for one in item["candidates"]] == [3] * 6
        labels = [None, "blue", *["red"] * (len(answers) - 2), "blue"]
        for at, label in zip([*answers, others[0]["id"]], labels, strict=True):
            assert client.post("/feedback", json={"id": at, "label": label}).status_code == 200
        audit = client.get("/health").json()["audit"]
        assert (audit["answers"], audit["wrong"]) == (len(answers), 2)
        assert audit["interval"] == pytest.approx(binomtest(2, len(answers)).proportion_ci())
        families = text_string_to_metric_families(client.get("/metrics").text)
        totals = {one.name: sum(s.value for s in one.samples) for one in families}
        assert (totals["cautious_audited_errors"], totals["cautious_decisions"]) == (2, 14)


def test_drift_shows_in_the_health(served):
    with served() as (client, _):
        assert client.get("/health").json()["status"] == "ok"
        for seed, colour in enumerate(
            np.random.default_rng(0).integers(256, size=(40, 3)).tolist()
        ):
            client.post("/predict", content=png(tuple(colour), seed))
        assert client.get("/health").json()["drift"]["alarm"]
        assert "cautious_drift_alarm 1.0" in client.get("/metrics").text


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_requests_get_a_clear_4xx(served, photos, monkeypatch):
    from cautious.serve import service_routes

    path = photos / "test" / "red" / "000.png"
    Image.new("1", (10_000, 10_000)).save(bomb := io.BytesIO(), "PNG")
    Image.new("L", (8100, 8100)).save(huge := io.BytesIO(), "JPEG", progressive=True)
    monkeypatch.setattr(service_routes, "MAX_IMAGE_BYTES", 500_000)
    broken = {
        "content": b"--x\r\nno",
        "headers": {"content-type": "multipart/form-data; boundary=y"},
    }
    with served() as (client, _):
        at = client.post("/predict", content=path.read_bytes()).json()["id"]
        for route, request, status, words in [
            ("/predict", {}, 400, "bytes"),
            ("/predict", {"content": str(path)}, 422, "not a path"),
            ("/predict", {"json": {"url": path.as_uri()}}, 422, "not a path"),
            (
                "/predict",
                {"json": {"image": b64encode(path.read_bytes()).decode()}},
                422,
                "not in base64",
            ),
            ("/predict", {"content": huge.getvalue()}, 422, "over the limit"),
            ("/feedback", {"json": {"id": True, "label": "red"}}, 422, "id"),
            ("/predict", {"content": bomb.getvalue()}, 422, "over the limit"),
            ("/predict", {"content": bytes(500_001)}, 413, "limit"),
            ("/predict", {"content": iter([bytes(300_000)] * 2)}, 413, "limit"),
            ("/predict", {"files": [("a", b"1"), ("b", b"2")]}, 400, "one image"),
            ("/predict", {"files": {"path": (None, str(path))}}, 400, "bytes"),
            ("/predict", broken, 400, "one image"),
            ("/feedback", {"content": b"{"}, 422, "JSON"),
            ("/feedback", {"json": {"id": at}}, 422, "label"),
            ("/feedback", {"json": {"id": 10**30, "label": "red"}}, 422, "id"),
            ("/feedback", {"json": {"id": at, "label": " "}}, 422, "printable"),
            ("/feedback", {"json": {"id": at, "label": "a\0"}}, 422, "printable"),
            ("/feedback", {"json": {"id": at, "label": "a" * 99_999}}, 413, "limit"),
            ("/feedback", {"json": {"id": at + 99, "label": "red"}}, 404, "no input"),
        ]:
            reply = client.post(route, **request)
            assert (reply.status_code, words in reply.json()["detail"]) == (status, True), (
                reply.text
            )
        assert client.get("/health").json()["journal"]["labelled"] == 0


def test_overload_gets_a_503_and_then_passes(served, monkeypatch):
    from cautious.features import extraction
    from cautious.serve import uploads

    monkeypatch.setattr(uploads, "MAX_WAITING", 3)
    with served() as (client, _), ThreadPoolExecutor(4) as pool:
        go, real = threading.Event(), extraction.batch_rows
        monkeypatch.setattr(extraction, "batch_rows", lambda *a: go.wait(20) and real(*a))
        replies = [pool.submit(client.post, "/predict", content=png("red", 0)) for _ in range(4)]
        while not any(reply.done() for reply in replies):
            time.sleep(0.01)
        go.set()
        assert sorted(reply.result().status_code for reply in replies) == [200, 200, 200, 503]
        assert client.post("/predict", content=png("red", 0)).status_code == 200


def test_other_sites_can_neither_read_nor_write(served):
    with served() as (client, _):
        for headers in [
            {"origin": "https://example.org"},
            {"origin": "http://localhost:3000"},
            {"origin": "null"},
            {"sec-fetch-site": "cross-site"},
            {
                "host": "example.org",
                "origin": "http://example.org",
                "sec-fetch-site": "same-origin",
            },
        ]:
            assert client.get("/review", headers=headers).status_code == 403
            assert (
                client.post("/predict", content=png("red", 0), headers=headers).status_code == 403
            )
        own = client.get("/review", headers={"origin": "http://localhost"})
        assert own.json() == {"waiting": 0, "item": None}
        assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]


def test_a_token_guards_everything_but_the_empty_pages(served):
    with served(token="secret") as (client, _):
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method in methods:
                for headers in ({}, {"authorization": "Bearer wrong"}):
                    assert client.request(method, path, headers=headers).status_code == 401
        assert client.get("/").status_code == 200
        headers = {"authorization": "Bearer secret", "host": "example.org"}
        assert client.get("/health", headers=headers).status_code == 200


def test_what_stops_it_from_starting(cli, model_path, tmp_path, monkeypatch):
    monkeypatch.delenv("CAUTIOUS_TOKEN", raising=False)
    cli("serve", model_path, "--host", "0.0.0.0", fails="CAUTIOUS_TOKEN")
    cli("serve", tmp_path / "gone.safetensors", "--port", 0, fails="there is no model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("serve", model_path, "--port", taken.getsockname()[1], fails="another --port")
    assert list(tmp_path.iterdir()) == []


def test_the_status_follows_a_refused_model_and_a_failing_journal(served):
    with served() as (client, service):
        assert client.get("/health").json()["status"] == "ok"
        service.deployer.path.write_bytes(b"no model")
        service.deployer.refresh()
        assert client.get("/health").json()["status"] == "refused"
        service.journal.close()
        assert client.post("/predict", content=png("red", 0)).json()["id"] is None
        problems = client.get("/health").json()["problems"]
        assert [problem["status"] for problem in problems] == ["failing", "refused"]


def test_the_id_follows_the_policy_and_each_site_is_shown(served, photos, tiny):
    with served(audit=1.0) as (client, service):
        path, ids = service.deployer.path, {client.get("/health").json()["model"]["id"]}
        data = extract(photos / "train", **tiny)
        model = load(path).fit(data.features, data.labels, by=["north", "south"] * 60)
        for change in ({}, {"alpha": 0.2}, {"max_error_rate": 0.1}):
            model.set_params(**change).save(path)
            service.deployer.refresh()
            ids.add(client.get("/health").json()["model"]["id"])
        assert len(ids) == 4
        for seed, site in enumerate(("north", "east")):
            reply = client.post("/predict", content=png("red", seed), params={"by": site}).json()
            assert reply["site_promise"] == (site == "north")
            client.post("/feedback", json={"id": reply["id"], "label": "red"})
        sites = client.get("/health").json()["sites"]
        assert {name: site["promise"] for name, site in sites.items()} == {
            "east": False,
            "north": True,
            "south": True,
        }
        assert sites["north"]["recent"]["coverage"]["audits"] == 1


def test_reviewers_get_different_photos_and_keep_their_labels(served):
    with served(audit=1.0) as (client, _):
        for seed in range(3):
            client.post("/predict", content=png("red", seed))
        ids = [client.get("/review", params={"reviewer": n}).json()["item"]["id"] for n in "abab"]
        assert ids == [1, 2, 1, 2]
        client.post("/feedback", json={"id": 1, "label": "red", "reviewer": "a"})
        theirs = {"id": 1, "label": "blue", "reviewer": "b"}
        conflict = client.post("/feedback", json=theirs)
        assert (conflict.status_code, conflict.json()["reviewer"]) == (409, "a")
        assert client.delete("/feedback/1?reviewer=b").status_code == 409
        assert client.get("/history").json()[0]["label"] == "red"
        assert client.post("/feedback", json=theirs | {"replace": True}).status_code == 200
        assert client.get("/review?id=1").json()["item"]["label"] == "blue"


def test_a_photo_that_is_sent_three_times_is_queued_and_learned_once(served, cli, tmp_path):
    with served(audit=1.0) as (client, service):
        ids = [client.post("/predict", content=png("red", 0)).json()["id"] for _ in range(3)]
        assert client.get("/review").json()["waiting"] == 1
        client.post("/feedback", json={"id": ids[2], "label": "green"})
        assert client.get("/review").json()["waiting"] == 0
        client.delete(f"/feedback/{ids[2]}")
        assert client.get("/review").json()["waiting"] == 1
        for at, label in zip(ids, ["green", "blue", "red"], strict=True):
            client.post("/feedback", json={"id": at, "label": label})
            cli("update", service.deployer.path, tmp_path / "journal")
    assert training_counts(load(tmp_path / "model")) == [40, 40, 41]


def test_a_skipped_photo_comes_back_and_a_skipped_audit_is_reported(served):
    with served(audit=1.0) as (client, _):
        Image.new("RGB", (3000, 1)).save(thin := io.BytesIO(), "PNG")
        for body in [thin.getvalue(), *(png("red", seed) for seed in range(12))]:
            client.post("/predict", content=body)
        assert client.get("/review").json()["item"]["image"]
        client.post("/skip", json={"id": 1})
        assert client.get("/health").json()["audit"]["skipped"] == 1
        order = []
        while item := client.get("/review").json()["item"]:
            order.append(
                client.post("/feedback", json={"id": item["id"], "label": "red"}).json()["id"]
            )
        assert order == [*range(2, 12), 1, 12, 13]
        assert client.get("/health").json()["audit"]["skipped"] == 0
