"""The trace: all that happened in one race. docs/trace-format.md is the contract.

Times are seconds on a lane's own clock. Readers ignore fields that they don't know.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from decoding.errors import DraftraceError
from decoding.files import parse_json, read_bytes, write_text
from decoding.limits import MAX_TRACE_BYTES
from decoding.options import explain
from decoding.settings import Method
from decoding.trace.metrics import Summary, summarise

FORMAT_VERSION = 1

State = Literal["accepted", "rejected", "discarded", "corrected", "bonus"]
Seconds = Annotated[float, Field(ge=0, le=1e9)]
Probability = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, lt=2**53)]


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Span(_Record):
    """One forward pass."""

    model: Literal["draft", "target"]
    start: Seconds
    end: Seconds
    tokens: Count


class Belief(_Record):
    """What one model thought at a token's position."""

    p: Probability
    top: list[tuple[str, Probability]]


class Token(_Record):
    id: Count
    text: str
    state: State
    target: Belief
    draft: Belief | None = None
    margin: float | None = None  # between the target's two best scores here; None if only one is allowed

    @property
    def delivered(self) -> bool:
        return self.state in ("accepted", "corrected", "bonus")

    @property
    def drafted(self) -> bool:
        return self.state in ("accepted", "rejected", "discarded")


class Node(_Record):
    id: Count
    parent: Count
    token: Count
    text: str
    p: Probability  # given its parent


class Tree(_Record):
    """What one round did to CARD's tree. Whatever doesn't descend from `next_root` is pruned."""

    root: Count
    layers: list[list[Node]]  # one for each draft span, in order
    query: list[Count]  # one node for each drafted token
    hit: bool
    next_root: Count  # on a miss, a new id
    refill: list[Node]  # runner-ups that replace a frontier lost to pruning


class Round(_Record):
    start: Seconds
    end: Seconds
    spans: list[Span]
    tokens: list[Token]  # the drafted ones in order, then the target's own
    tree: Tree | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.end - self.start < 1e-9 or not all(
            self.start <= span.start <= span.end <= self.end for span in self.spans
        ):
            raise ValueError("a round must take time, and hold its spans")
        if sum(span.model == "target" for span in self.spans) != 1 or not any(token.delivered for token in self.tokens):
            raise ValueError("a round must have one target pass and deliver a token")
        return self


class Lane(_Record):
    method: Method
    devices: dict[str, str]  # of "target" and "draft"
    overlap: Literal["dedicated", "shared"] | None = None  # None where the models take turns
    draft_prompt_seconds: Seconds = 0
    token_ids: list[Count] = []
    text: str = ""
    stop_reason: Literal["eos", "length", "cancelled"] | None = None  # None while it runs
    rounds: list[Round] = []
    summary: Summary | None = None  # None while the race runs

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.token_ids != [token.id for round_ in self.rounds for token in round_.tokens if token.delivered]:
            raise ValueError("token_ids differ from the tokens that the rounds deliver")
        if any(later.start < earlier.end for earlier, later in zip(self.rounds, self.rounds[1:], strict=False)):
            raise ValueError("the rounds are out of order")
        return self


class Model(_Record):
    id: str
    revision: str | None = None
    dtype: str
    device: str
    kernel: str
    adapter: str | None = None


class Environment(_Record):
    created: str
    preset: str | None = None
    hardware: str
    models: dict[str, Model]  # by role: "target", "draft", "pard"
    versions: dict[str, str]
    tuning: Literal["tuned", "provisional", "calibrated"]  # where the default settings came from
    calibration: dict[str, dict[str, float]] | None = None  # seconds per pass, by role and token count
    notes: list[str] = []
    peak_memory_bytes: Count | None = None  # in a benchmark: the most that the process had used by then


class Trace(_Record):
    """One race. `lanes` hold the tokens and rounds, and each lane's `summary` the figures."""

    format_version: Literal[1] = 1
    prompt: str
    prompt_ids: list[Count]
    prompt_seconds: Seconds = 0  # the target's, once for all lanes
    settings: dict[str, Any]
    environment: Environment
    lanes: list[Lane] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len({lane.method for lane in self.lanes}) < len(self.lanes):
            raise ValueError("two lanes have the same method")
        return self

    def lane(self, method: str) -> Lane:
        """The lane of this method; KeyError if it didn't run."""
        by_method: dict[str, Lane] = {lane.method: lane for lane in self.lanes}
        return by_method[method]

    def to_json(self) -> str:
        return self.model_dump_json()

    def save(self, path: str | Path) -> None:
        write_text(Path(path), self.to_json())

    @classmethod
    def from_json(cls, data: str | bytes, name: str = "The trace") -> "Trace":
        """Check a trace and recompute its summaries: stored figures are never trusted."""
        value = parse_json(data, name)
        version = value.get("format_version") if isinstance(value, dict) else None
        if not isinstance(version, int):
            raise DraftraceError(f"{name} is not a Draftrace trace: it has no format_version.")
        if version > FORMAT_VERSION:
            raise DraftraceError(f"{name} has format version {version}; update Draftrace to open it.")
        try:
            trace = cls.model_validate(value)
        except ValidationError as error:
            raise DraftraceError(f"{name} is damaged: {explain(error)}") from None
        return finish(trace)

    @classmethod
    def load(cls, path: str | Path) -> "Trace":
        return cls.from_json(read_bytes(Path(path), MAX_TRACE_BYTES), str(path))


def finish(trace: Trace) -> Trace:
    """Mark the lanes that still run as cancelled, and give every lane its summary."""
    for lane in trace.lanes:
        lane.stop_reason = lane.stop_reason or "cancelled"
    for lane in trace.lanes:
        lane.summary = summarise(trace, lane)
    return trace
