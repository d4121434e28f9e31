"""The server's own limits, on top of the library's. The page and the API share them."""

MAX_QUEUE = 32  # races that wait, beside the one that runs
KEPT_SESSIONS = 64  # earlier visitors whose uncollected results the server still holds
MAX_REQUEST_BYTES = 2**20  # any request but an upload

SPACE_PROMPT_TOKENS = 1024
SPACE_NEW_TOKENS = 512
SPACE_CACHE_SLOTS = 8192  # tokens in one model's cache, over all lanes
SPACE_TRACE_BYTES = 40 * 2**20
SPACE_RACE_SECONDS = 600
