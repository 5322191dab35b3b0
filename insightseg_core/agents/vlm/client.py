"""One question to a VLM, from the stored replies or the cap through retries to a validated answer."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from insightseg_core.agents.vlm.boxes import Convention
from insightseg_core.agents.vlm.errors import (
    VlmError,
    VlmMalformedError,
    VlmRequestError,
    VlmTimeoutError,
    VlmUnavailableError,
)
from insightseg_core.agents.vlm.ledger import Ledger, Payer
from insightseg_core.agents.vlm.pacing import Pacer
from insightseg_core.agents.vlm.prompting import instructions, quoted
from insightseg_core.agents.vlm.provider import Photo, Provider, Reply, Request, rejects_all
from insightseg_core.agents.vlm.schema import Answer, Scope, parse, plain_schema
from insightseg_core.data.regions import Usage

_BILLED_ATTEMPTS = 2  # a timeout or a malformed reply costs money each time
_MOST_REJECTED = 5  # images in a row; by then the fault is not theirs, whatever the server says
_IMAGE_TOKENS = 2_000  # more than any supported family takes for an image at working resolution


@dataclass(frozen=True)
class Prices:
    """US dollars for a million tokens."""

    input: float
    output: float

    def usage(self, input_tokens: int, output_tokens: int) -> Usage:
        return Usage(1, input_tokens, output_tokens, (input_tokens * self.input + output_tokens * self.output) / 1e6)


@dataclass(frozen=True)
class Vlm:
    provider: Provider
    convention: Convention
    prices: Prices
    ledger: Ledger
    pacer: Pacer
    locks: Path
    """A folder through which this machine's processes wait for each other's reply instead of asking again."""
    max_tokens: int = 8192
    attempts: int = 4
    rejected: dict[str, set[str]] = field(default_factory=dict)
    """For each prompt, the digests of the images that the server has rejected since it last took one."""

    @property
    def name(self) -> str:
        return f"{self.provider.name}:{self.convention}"


class Consultation:
    """The calls that one agent makes about one image. `usage` is what they have cost so far."""

    def __init__(self, vlm: Vlm, account: Payer) -> None:
        self._vlm, self._account = vlm, account
        self.usage = Usage()

    def ask(self, prompt: str, answer: type[Answer], scope: Scope, *parts: str | Photo) -> Answer:
        """Send `parts` under the instructions in the file named `prompt`. A question asked before costs nothing."""
        vlm = self._vlm
        request = Request(instructions(prompt, scope.view), parts, plain_schema(answer, scope), vlm.max_tokens)
        key = _key(vlm.name, request)
        vlm.locks.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(vlm.locks / key[:3]):
                if (stored := vlm.ledger.reply(key)) is not None:
                    return parse(stored, answer, scope)
                return self._persist(prompt, key, request, answer, scope)
        except VlmError as error:
            error.args = (f"{self._account.picture.name}: {vlm.provider.name}: {error}",)
            raise

    def _persist(self, prompt: str, key: str, request: Request, answer: type[Answer], scope: Scope) -> Answer:
        """Try until there is an answer, or a failure that another attempt will not mend."""
        failures = billed = 0
        while True:
            with self._vlm.pacer.turn():
                try:
                    return self._attempt(prompt, key, request, answer, scope)
                except VlmRequestError as error:
                    rejected = self._vlm.rejected.setdefault(prompt, set())
                    rejected.add(self._account.picture.digest)
                    if len(rejected) >= _MOST_REJECTED:
                        raise rejects_all(f"for {len(rejected)} in a row, {error}") from None
                    raise
                except VlmUnavailableError as error:
                    failures += 1
                    last = failures >= self._vlm.attempts
                    if error.wait is not None or not last:
                        self._vlm.pacer.back_off(error, failures)
                    if last:
                        raise
                except (VlmTimeoutError, VlmMalformedError) as error:
                    failures, billed = failures + 1, billed + 1
                    if failures >= self._vlm.attempts or billed >= _BILLED_ATTEMPTS:
                        raise
                    if isinstance(error, VlmMalformedError):
                        request = replace(request, parts=(*request.parts, quoted(your_last_reply_failed=str(error))))

    def _attempt(self, prompt: str, key: str, request: Request, answer: type[Answer], scope: Scope) -> Answer:
        vlm = self._vlm
        most = vlm.prices.usage(_most_input_tokens(request), request.max_tokens)
        with vlm.ledger.booking(self._account, prompt, vlm.provider.name, key, most) as entry:
            try:
                reply = vlm.provider.complete(request)
            except VlmTimeoutError:
                self.usage += most  # the server may have finished, and billed, all the same
                raise
            except VlmError:
                vlm.ledger.release(entry)
                raise
            vlm.rejected.pop(prompt, None)
            usage = self._cost(request, reply)
            self.usage += usage
            usable = None
            try:
                if reply.failure:
                    raise reply.failure
                parsed = parse(reply.text, answer, scope)
                usable = reply.text.replace("\0", "")
                return parsed
            finally:
                vlm.ledger.settle(entry, reply.model, usage, usable)

    def _cost(self, request: Request, reply: Reply) -> Usage:
        return self._vlm.prices.usage(*(reply.tokens or (_most_input_tokens(request), len(reply.text) // 2)))


def _most_input_tokens(request: Request) -> int:
    texts = [request.system, json.dumps(request.schema), *(part for part in request.parts if isinstance(part, str))]
    images = sum(isinstance(part, Photo) for part in request.parts)
    return sum(len(text.encode()) for text in texts) // 2 + images * _IMAGE_TOKENS


def _key(model: str, request: Request) -> str:
    parts = [
        part if isinstance(part, str) else hashlib.sha256(part.jpeg).hexdigest()
        for part in request.parts
        if isinstance(part, str) or not part.example
    ]
    return hashlib.sha256(json.dumps([model, request.system, request.schema, parts]).encode()).hexdigest()
