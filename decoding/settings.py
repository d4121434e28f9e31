"""The settings of one race. Every lane shares them, and the trace records them."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from decoding import limits
from decoding.options import Options

Method = Literal["baseline", "speculative", "pard", "card"]
METHODS: tuple[Method, ...] = get_args(Method)
NAMES: dict[Method, str] = {"baseline": "Baseline", "speculative": "Speculative", "pard": "PARD", "card": "CARD"}

_Length = Annotated[int, Field(ge=1, le=limits.MAX_K)]
_Confidence = Annotated[float, Field(ge=0, lt=1)]


class Settings(Options):
    """A checkpoint's own sampling defaults never apply: what is written here is what runs."""

    methods: tuple[Method, ...] = Field(METHODS, description="The lanes to race.")
    max_new_tokens: int = Field(96, ge=1, le=limits.MAX_NEW_TOKENS, description="The longest answer.")
    temperature: float = Field(0, ge=0, le=100, description="0 is greedy.")
    top_k: int = Field(0, ge=0, description="Sample from this many likeliest tokens; 0 is all.")
    top_p: float = Field(1, gt=0, le=1, description="Sample from the likeliest tokens that hold this probability.")
    repetition_penalty: float = Field(1, ge=0.01, le=100, description="Above 1 discourages tokens already in the text.")
    seed: int | None = Field(
        None, ge=0, lt=2**53, description="One seed gives one text in every lane. Default: a new one."
    )
    raw: bool = Field(False, description="Skip the chat template.")

    speculative_k: _Length = Field(4, description="Speculative: tokens drafted per round, one pass each.")
    speculative_confidence: _Confidence = Field(
        0, description="Speculative: end a draft less likely than this; 0 never does."
    )
    pard_k: _Length = Field(4, description="PARD: tokens proposed by one draft pass.")
    pard_confidence: _Confidence = Field(
        0, description="PARD: cut a proposal where it gets less likely than this; 0 never does."
    )
    card_width: int = Field(4, ge=1, le=limits.MAX_TREE_WIDTH, description="CARD: nodes in each layer of the tree.")
    card_ratio: int = Field(
        5, ge=1, le=limits.MAX_TREE_RATIO, description="CARD, overlapped: draft passes per target pass."
    )
    card_path_limit: _Length = Field(5, description="CARD: the longest path that the target checks.")
    card_confidence: _Confidence = Field(
        0, description="CARD: end a query where it gets less likely than this; 0 never does."
    )
    card_schedule: Literal["overlapped", "turns"] = Field(
        "overlapped", description="CARD: draft while the target verifies, as in the paper, or take turns."
    )
    card_draft_cores: int = Field(
        1, ge=1, le=1024, description="CARD, overlapped on a CPU: the cores that the draft takes."
    )

    @field_validator("methods", mode="before")
    @classmethod
    def _known_methods(cls, value: Any) -> tuple[Method, ...]:
        names = [name.strip().lower() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or not names or any(name not in METHODS for name in names):
            raise ValueError(f"choose one or more of {', '.join(METHODS)}, not {repr(value)[:60]}")
        return tuple(method for method in METHODS if method in names)

    @model_validator(mode="after")
    def _tree_fits(self) -> Self:
        if (nodes := self.card_width * self.card_depth) > limits.MAX_TREE_NODES:
            raise ValueError(
                f"CARD's tree could reach {nodes} nodes, card_width x (card_path_limit + card_ratio); "
                f"the limit is {limits.MAX_TREE_NODES}"
            )
        return self

    @property
    def card_depth(self) -> int:
        """The tree's depth cap: a whole query, and what grows while it is checked."""
        return self.card_path_limit + self.card_ratio
