"""Whether this thread is being traced into an ONNX graph, where no step may depend on the data."""

from contextvars import ContextVar

TRACED = ContextVar("traced", default=False)  # torch's own flag is shared by all threads.
