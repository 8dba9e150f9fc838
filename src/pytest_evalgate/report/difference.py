"""Show two long texts from where they start to differ."""

from os.path import commonprefix

CONTEXT = 30  # characters that stay before the difference


def from_the_difference(one: str, other: str) -> tuple[str, str]:
    shared = commonprefix([one, other])  # noqa: RUF071  (these are no paths)
    cut = shared.rfind(" ", 0, max(0, len(shared) - CONTEXT)) + 1
    if cut < CONTEXT or one == other:
        return one, other
    return f"...{one[cut:]}", f"...{other[cut:]}"
