from dataclasses import dataclass


@dataclass(frozen=True)
class Prompt:
    text: str
    category: str
