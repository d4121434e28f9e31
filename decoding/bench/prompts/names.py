"""What data sets and request logs call the parts of a prompt."""

# A row may hold one of these. "prompt" wins, and any two others together are ambiguous.
QUESTIONS = ("prompt", "prompts", "question", "instruction", "problem", "text", "data")
# These are the question only in a row that has none of the above.
LESSER_QUESTIONS = (
    *("query", "input", "inputs", "input_text", "user", "human"),
    *("user_prompt", "user_message", "user_input", "message"),
)
CONVERSATIONS = ("messages", "conversations", "conversation", "turns", "contents", "chat", "dialog", "dialogue")
# Preference data has two conversations that differ in their answers.
PREFERENCES = ("chosen", "conversation_a")
HISTORIES = ("history", "chat_history")
SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction", "systeminstruction", "preamble")
CONTEXTS = ("context", "contexts", "passage", "paragraph", "article", "document", "documents")
CHOICES = ("choices", "options")
ANSWERS = ("output", "response", "answer", "completion")
# Logs and batch files keep the request under one of these.
ENVELOPES = ("body", "params", "request", "request_body", "payload", "kwargs", "modelinput", "input", "inputs", "row")
# Parts of a question that a race can't give to the model.
UNRACEABLE = ("image", "images", "image_url", "audio", "video", "tools", "functions", "previous_response_id")

PROMPTS = frozenset(QUESTIONS + LESSER_QUESTIONS + CONVERSATIONS + PREFERENCES)


def key(name: str) -> str:
    """A column's name without its case, quotes or spacing: "System Prompt" is `system_prompt`."""
    return "_".join(name.strip().strip("\"'").lower().split())


def chosen_columns(column: str | None) -> list[str]:
    """The names in `--column instruction,input`."""
    return [key(name) for name in (column or "").split(",") if name.strip()]
