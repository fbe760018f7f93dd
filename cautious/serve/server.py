"""Starting and stopping a server."""

import asyncio
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any, NamedTuple

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from cautious._base.errors import CautiousError, check_share
from cautious.jobs import label
from cautious.jobs.policy import load_model
from cautious.jobs.reading import Reader
from cautious.serve.app import create_app
from cautious.serve.deployment import Deployer
from cautious.serve.desk import Desk
from cautious.serve.guard import is_loopback
from cautious.serve.labelling import Labelling
from cautious.serve.service import Service
from cautious.use.journal import Journal
from cautious.use.labelling import Known, Plan

_WATCH_SECONDS, _HEADER_SECONDS = 0.5, 10
_CONNECTIONS = 1024
_RATE = 0.05
Log = Callable[[str], object]


class Address(NamedTuple):
    host: str
    port: int
    token: str | None

    def bound(self) -> socket.socket:
        """Before any long work, so that a port that is taken is found at once."""
        host, port, token = self
        if token is None and not is_loopback(host):
            raise CautiousError(
                f"anyone who can reach {host or 'this machine'} could write labels; set a secret "
                "in CAUTIOUS_TOKEN or --token, or leave out --host."
            )
        if token is not None and not (token.isascii() and token.isprintable() and " " not in token):
            raise CautiousError(
                "a header cannot carry this token; use letters, digits and punctuation."
            )
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise CautiousError(
                f"cannot listen at {host} on port {port} ({error.strerror}); choose another --port "
                "or --host."
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


def run(
    deployer: Deployer, folder: Path, size: int, audit: float, address: Address, steers: bool = True
) -> None:
    """Until the process is told to stop. It answers the requests that it has taken first."""
    with address.bound() as listener:
        deployer.start()
        with closing(Journal(folder, size)) as journal:
            journal.room.fit()
            stopping = Event()
            Thread(target=_watch, args=(deployer, stopping), daemon=True).start()
            with closing(Service(deployer, journal, audit, steers)) as service:
                said = f"Serving {deployer.path}, with the journal {folder}. The review page is"
                _serve(service, listener, address, lambda link: deployer.log(f"{said} {link}"))
            stopping.set()


def run_labelling(
    data: Path,
    output: Path,
    model: Path | None,
    rate: float | None,
    reader: Reader,
    address: Address,
    overwrite: bool,
    log: Log,
) -> None:
    """Until the process is told to stop, so that labels can still be corrected."""
    place, start = label.journal_of(output, overwrite), None
    if model is not None:
        reader.follow(start := load_model(model, reader.choice.device))
        rate = start.policy.max_error_rate if rate is None else rate
    rate = check_share("max error rate", _RATE if rate is None else rate)
    (found,) = reader.find((data, None))

    def write(plan: Plan, known: Known) -> None:
        label.write(output, rows, plan, known)
        log(
            f"{output} is written: people labelled {len(known):,} of {len(rows):,}, and the model "
            "the rest. Stop with Ctrl+C."
        )

    with address.bound() as listener, closing(Journal(place, 1 << 50)) as journal:
        rows, folder = label.read(found, journal, reader, start, rate)
        with closing(Labelling(journal, rows, folder, write)) as desk:
            said = f"The work is kept in {place}, and the same command resumes it. Label at"
            _serve(desk, listener, address, lambda link: log(f"{said} {link}"))


def _serve(desk: Desk, listener: socket.socket, address: Address, announce: Log) -> None:
    """Without a token, a key guards the images. It is kept, so that an open page goes on."""
    if (key := desk.journal.state("journal").get("key")) is None:
        desk.journal.keep("journal", {"key": (key := secrets.token_urlsafe(18))})
    app = create_app(desk, address.token, key)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: Any = None) -> None:
            app.state.admission.stop()
            await super().shutdown(sockets)

    options: Any = {"http": _Protocol, "log_level": "warning", "limit_concurrency": _CONNECTIONS}
    listener.listen(_CONNECTIONS)
    host = f"[{address.host}]" if ":" in address.host else address.host
    # uvicorn raises the signal again once it has stopped, which would skip all closing.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        announce(
            f"http://{host}:{listener.getsockname()[1]}/" + f"#key={key}" * (not address.token)
        )
        Server(uvicorn.Config(app, **options)).run([listener])
    signal.signal(signal.SIGTERM, earlier)


class _Protocol(HttpToolsProtocol):
    """uvicorn would wait for a request's headers for ever."""

    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._deadline = self.loop.call_later(_HEADER_SECONDS, transport.close)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._deadline.cancel()
        self._deadline = self.loop.call_later(_HEADER_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        self._deadline.cancel()
        super().on_headers_complete()


def _watch(deployer: Deployer, stopping: Event) -> None:
    while not stopping.wait(_WATCH_SECONDS):
        deployer.refresh()
