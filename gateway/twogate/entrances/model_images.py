"""Images in Anthropic's messages. One that the API would refuse fails every later request too."""

import base64
from collections.abc import Sequence

from twogate.formats.images import Image, identify
from twogate.model import JsonObject, text_block

_MOST_BYTES = 5 << 20
"""Of one image, in base64."""
_MOST_BYTES_IN_ALL = 24 << 20
"""A request may have 32 MB, with the rest of the conversation."""
_MOST_IMAGES, _MANY_IMAGES = 100, 20
_LONGEST_SIDE, _LONGEST_SIDE_OF_MANY = 8000, 2000


def image_block(data: object) -> JsonObject:
    """Return the block for an image in base64, or a line that says why it is left out."""
    if not isinstance(data, str):
        return _left_out("it has no data")
    if len(data) > 2 * _MOST_BYTES or len(data := "".join(data.split())) > _MOST_BYTES:
        return _left_out(f"it has over {_MOST_BYTES >> 20} MB in base64; ask for a smaller one")
    data = data.rpartition(";base64,")[2]  # some servers send a data: URL
    data += "=" * (-len(data) % 4)
    if not (image := _identified(data)) or not (image.width and image.height):
        return _left_out("it is not a PNG, JPEG, GIF or WebP file")
    if max(image.width, image.height) > _LONGEST_SIDE:
        size = f"it has {image.width}x{image.height} pixels"
        return _left_out(f"{size}; ask for one with at most {_LONGEST_SIDE} a side")
    # The API also refuses an image whose stated type is not its real one.
    source = {"type": "base64", "media_type": image.mime_type, "data": data}
    return {"type": "image", "source": source}


def within_limits(results: Sequence[JsonObject]) -> list[JsonObject]:
    """Return one message's tool results, less the images that do not fit beside the earlier."""
    count = size = 0
    has_large = False

    def fitted(block: JsonObject) -> JsonObject:
        nonlocal count, size, has_large
        if block["type"] != "image":
            return block
        image = _identified(data := block["source"]["data"])
        is_large = has_large or not image or max(image[1:]) > _LONGEST_SIDE_OF_MANY
        most = _MANY_IMAGES if is_large else _MOST_IMAGES
        if count >= most or size + len(data) > _MOST_BYTES_IN_ALL:
            return _left_out("one message cannot hold so many; ask for fewer at a time")
        count, size, has_large = count + 1, size + len(data), is_large
        return block

    return [{**each, "content": list(map(fitted, each["content"]))} for each in results]


def _identified(data: str) -> Image | None:
    try:
        return identify(base64.b64decode(data, validate=True))
    except ValueError:
        return None


def _left_out(why: str) -> JsonObject:
    return text_block(f"[An image is left out, as {why}]")
