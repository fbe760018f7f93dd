"""The real server behind a real proxy, and beside clients that stall."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from tests.running import serving
from tests.serve.test_page import at, opened
from tests.serve.test_routes import png

httpx = pytest.importorskip("httpx")
NGINX = """daemon off; master_process off; pid {0}/pid; error_log {0}/log; events {{}}
http {{ access_log off; client_body_temp_path {0}; proxy_temp_path {0};
fastcgi_temp_path {0}; uwsgi_temp_path {0}; scgi_temp_path {0};
server {{ listen 127.0.0.1:{1}; location {2} {{ proxy_pass {3}/; }} }} }}"""


@pytest.mark.parametrize("prefix", ["/", "/shop/"])
def test_behind_nginx_images_need_the_key(browser, model_path, tmp_path, prefix):
    if (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")) is None:
        pytest.skip("needs nginx")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ExitStack() as stack:
        process, address = stack.enter_context(
            serving(model_path, "--journal", tmp_path / "j", "--audit", 1)
        )
        (config := tmp_path / "nginx.conf").write_text(
            NGINX.format(tmp_path, port, prefix, address)
        )
        stack.callback(stack.enter_context(subprocess.Popen([nginx, "-c", config])).kill)
        base, transport = f"http://127.0.0.1:{port}{prefix}", httpx.HTTPTransport(retries=5)
        client = stack.enter_context(httpx.Client(base_url=base, transport=transport))
        assert client.get("alive").text == "ok\n"
        ids = [client.post("predict", content=png("red", n)).json()["id"] for n in range(3)]
        assert client.post("feedback", json={"id": ids[0], "label": "red"}).status_code == 200
        assert client.get("health").json()["journal"]["labelled"] == 1
        for path, methods in client.get("openapi.json").json()["paths"].items():
            if path.split("/")[1] not in ("predict", "feedback", "health", "metrics"):
                assert {client.request(method, path[1:]).status_code for method in methods} == {401}
        with opened(browser, base + process.link.rpartition("/")[2]) as page:
            at(page, 2)
            page.keyboard.press("1")
            at(page, 3)
            page.click("text=the API")
            page.wait_for_selector("text=/feedback")


def test_stalled_clients_hold_up_neither_others_nor_a_stop(model_path, tmp_path):
    with serving(model_path, "--journal", tmp_path) as (process, address), ExitStack() as stack:

        def stalled(start):
            port = int(address.rpartition(":")[2])
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 20))
            connection.sendall(b"POST /predict HTTP/1.1\r\nhost: localhost\r\n" + start)
            return connection

        unfinished, upload = stalled(b"x-"), b"content-length: 999\r\n\r\nab"
        for _ in range(300):
            stalled(upload)
        number = httpx.post(f"{address}/predict", content=png("red", 0)).json()["id"]
        assert httpx.post(f"{address}/feedback", json={"id": number, "label": "red"}).is_success
        assert unfinished.recv(9) == b""
        stalled(upload)
        time.sleep(0.1)
        process.terminate()
        process.join(5)
        assert process.exitcode == 0
    assert [file.name for file in tmp_path.glob("journal*")] == ["journal.sqlite"]
