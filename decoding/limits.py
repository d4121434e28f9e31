"""Every size limit, in one place. docs/limits.md lists them for users."""

MAX_PROMPT_CHARACTERS = 32_000
MAX_PROMPT_TOKENS = 4096
MAX_NEW_TOKENS = 2048
MAX_POSITIONS = MAX_PROMPT_TOKENS + MAX_NEW_TOKENS

MAX_K = 32  # tokens that one target pass checks: K, and CARD's path limit
MAX_TREE_WIDTH = 128
MAX_TREE_RATIO = 16
MAX_TREE_NODES = 2048  # width x (path limit + ratio)

MAX_TRACE_BYTES = 64 * 2**20
MAX_PROMPT_FILE_BYTES = 32 * 2**20
MAX_JSON_DEPTH = 32
MAX_REPEATS = 100

# Cache slots per model: one prompt, every lane's answer, CARD's tree, and a pass in flight.
ARENA_SLOTS = MAX_PROMPT_TOKENS + 4 * MAX_NEW_TOKENS + MAX_TREE_NODES + 512
