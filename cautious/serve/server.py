"""Starting and stopping the server."""

import socket
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Thread

import uvicorn

from cautious._base.errors import CautiousError
from cautious.serve.app import create_app
from cautious.serve.deployment import Deployer
from cautious.serve.guard import is_loopback
from cautious.serve.service import Service
from cautious.use.journal import Journal

_WATCH_SECONDS = 0.5
_CONNECTIONS = 1024


def run(
    deployer: Deployer,
    folder: Path,
    journal_bytes: int,
    audit: float,
    host: str,
    port: int,
    token: str | None,
    steers: bool = True,
) -> None:
    """Until the process is told to stop. It answers the requests that it has taken first."""
    if token is None and not is_loopback(host):
        raise CautiousError(
            f"anyone who can reach {host or 'this machine'} could read the images and write "
            "labels; set a secret in CAUTIOUS_TOKEN or --token, or leave out --host."
        )
    if token is not None and not (token.isascii() and token.isprintable() and " " not in token):
        raise CautiousError(
            "a header cannot carry this token; use letters, digits and punctuation."
        )
    with _bound(host, port) as listener:
        deployer.start()
        with closing(Journal(folder, journal_bytes)) as journal:
            service, stopping = Service(deployer, journal, audit, steers), Event()
            Thread(target=_watch, args=(deployer, stopping), daemon=True).start()
            config = uvicorn.Config(
                create_app(service, token), log_level="warning", limit_concurrency=_CONNECTIONS
            )
            listener.listen(_CONNECTIONS)
            shown = f"[{host}]" if ":" in host else host
            deployer.log(
                f"Serving {deployer.path} at http://{shown}:{listener.getsockname()[1]}, where the "
                f"review page is. The API is described at /docs, and the journal is {folder}."
            )
            with closing(service.batcher), suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
            stopping.set()


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port that is taken is found at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CautiousError(
            f"cannot listen at {host} on port {port} ({error.strerror}); choose another --port or "
            "--host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _watch(deployer: Deployer, stopping: Event) -> None:
    while not stopping.wait(_WATCH_SECONDS):
        deployer.refresh()
