"""Which requests belong on one replica, because they are likely to share a prefix."""

import hashlib
import json

# A prompt that grows keeps its key once it is this long. A shorter one is cheap to read again.
_PROMPT_START = 1024  # characters or tokens


def _opening(body: object) -> object:
    match body:
        case {"prompt_cache_key": str(key)}:
            return key
        case {"messages": list(messages)}:
            # The system message alone would send all of an application's users to one replica.
            for count, message in enumerate(messages, 1):
                if isinstance(message, dict) and message.get("role") == "user":
                    return messages[:count]
            return messages[:1]
        case {"prompt": str(prompt) | list(prompt)}:
            return prompt[:_PROMPT_START]
    return None


def affinity_key(body: bytes) -> str:
    """The same for every turn of a conversation. It is the replica that judges a bad body."""
    try:
        opening = json.dumps(_opening(json.loads(body)), sort_keys=True)
    except (ValueError, RecursionError):
        opening = ""
    return hashlib.sha256(opening.encode()).hexdigest()
