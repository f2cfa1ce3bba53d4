"""A forked child has its parent's sessions but not their threads, and freeing one waits for them for ever."""

import ctypes
import os
import weakref

from .session import Session

_open: weakref.WeakSet[Session] = weakref.WeakSet()


def keep_in_forks(session: Session) -> Session:
    """In a child, the session is then never freed: not by the collector, and not at exit."""
    _open.add(session)
    return session


def _pin_sessions() -> None:
    for session in _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pin_sessions)
