"""Which runtime is in force. Threads and asyncio tasks inherit it from whoever starts them."""

from contextvars import ContextVar

from phasegate.runtime.interface import Runtime
from phasegate.runtime.real import RealRuntime

REAL: Runtime = RealRuntime()
CURRENT: ContextVar[Runtime] = ContextVar("runtime", default=REAL)
