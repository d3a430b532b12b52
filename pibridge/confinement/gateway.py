"""Taking the connections that come from the tools' private network."""

import functools
import selectors
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from pibridge.reach import Address
from pibridge.system.background import in_background

if TYPE_CHECKING:
    from pibridge.confinement.proxy import Proxy


@contextmanager
def serving(
    listeners: Mapping[socket.socket, Address | None], make_proxy: Callable[[], "Proxy"]
) -> Iterator[None]:
    """Each listener has the place that it is forwarded to. The proxy's own has none.

    Most turns make no connection, and so never load the proxy.
    """
    proxy, (woken, wake) = functools.cache(make_proxy), socket.socketpair()

    def accept(selector: selectors.BaseSelector) -> None:
        while woken not in (ready := [key.fileobj for key, _ in selector.select()]):
            for listener in (one for one in listeners if one in ready):
                with suppress(OSError):
                    client = listener.accept()[0], listeners[listener]
                    threading.Thread(target=proxy().serve, args=client, daemon=True).start()

    with woken, selectors.DefaultSelector() as selector:
        for one in (woken, *listeners):
            selector.register(one, selectors.EVENT_READ)
        accepting = in_background(lambda: accept(selector))
        try:
            yield
        finally:
            wake.close()
            accepting.result()
