"""One JSON request, with its key, its proxy and its retries."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

_BUSY = frozenset({408, 429, 500, 502, 503, 504})


class ServerError(RuntimeError):
    """The server is down, or is not what it was said to be."""

    #: Of the HTTP reply, or None if there was none.
    status: int | None

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Key:
    """An API key, kept out of reprs, since a traceback may print its frames' variables."""

    text: str = field(repr=False)

    def check(self) -> None:
        if not (self.text.isascii() and self.text.isprintable()):
            raise ValueError(
                "api_key holds a line break, or an invisible or non-ASCII character; copy it again"
            )

    def hidden_in(self, message: str) -> str:
        """Some servers quote a key that they reject, and JSON may escape parts of it."""
        escaped = json.dumps(self.text)[1:-1]
        for spelling in (self.text, escaped, escaped.replace("/", "\\/")) if self.text else ():
            message = message.replace(spelling, "***")
        return message


@dataclass
class Endpoint:
    url: str
    key: Key
    extra_body: dict[str, Any]
    connections: int
    timeout: float
    retries: int
    #: By process, since a forked one that shared a socket could read another's reply.
    _pools: dict[int, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.key.check()
        self._pool()

    def request(self, path: str, body: Any = None, *, final: frozenset[int] = frozenset()) -> Any:
        """The parsed reply. A status in `final` is not tried again."""
        for attempt in range(self.retries + 1):
            status, text, wait = self._send(path, body)
            if status not in {None, *_BUSY} - final or attempt == self.retries:
                break
            time.sleep(min(0.5 * 2**attempt if wait is None else wait, self.timeout))
        if status == 200:
            with suppress(ValueError):
                return json.loads(text)
            text = f"no JSON, but {text}"
        text = self.key.hidden_in(text)[:300]
        outcome = f"gave no reply: {text}" if status is None else f"answered {status}: {text!r}"
        raise ServerError(f"{self.url}{path} {outcome}", status)

    def _send(self, path: str, body: Any) -> tuple[int | None, str, float | None]:
        """The status and the text, or None and the fault. Also the seconds to wait, if told."""
        import urllib3

        try:
            reply = self._pool().request(
                "GET" if body is None else "POST",
                self.url + path,
                json=None if body is None else self.extra_body | body,
                headers={"Authorization": f"Bearer {self.key.text}"} if self.key.text else {},
                retries=False,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as fault:
            return None, str(fault), None
        return reply.status, reply.data.decode(errors="replace"), _asked_wait(reply.headers)

    def _pool(self) -> Any:
        import urllib3

        if os.getpid() not in self._pools:
            limits: Any = {"maxsize": self.connections, "block": True, "timeout": self.timeout}
            if proxy := proxy_for(self.url):
                parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
                login = urllib3.make_headers(proxy_basic_auth=parts.auth and unquote(parts.auth))
                pool: Any = urllib3.ProxyManager(
                    parts._replace(auth=None).url, proxy_headers=login, **limits
                )
            else:
                pool = urllib3.PoolManager(**limits)
            self._pools.setdefault(os.getpid(), pool)
        return self._pools[os.getpid()]


def proxy_for(url: str) -> str | None:
    """The environment's. A proxy cannot reach this machine's own servers, so they have none."""
    parts = urlsplit(url)
    with suppress(ValueError):
        if parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback:
            return None
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    """Retry-After is seconds or a date. OpenAI and Azure also send milliseconds."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        with suppress(ValueError):
            if (seconds := float(headers.get(name, "")) * unit) >= 0:
                return seconds
    with suppress(ValueError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(date.timestamp() - time.time(), 0)
    return None
