"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(target: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path that replaces `target` if the block finishes, and is removed if not.

    A file that is replaced keeps its permissions. A new one that is `private` is its owner's alone.
    """
    target = Path(target).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays last because writers choose their format by it.
    scratch = target.with_name(f".{target.stem}-{secrets.token_hex(4)}{target.suffix}")
    try:
        scratch.touch(0o600 if private or target.exists() else 0o666)
        yield scratch
        if target.exists():
            for owner in ((-1, target.stat().st_gid), (target.stat().st_uid, -1)):
                with suppress(OSError, AttributeError):  # not ours to give, or Windows
                    os.chown(scratch, *owner)
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Write a file for each name. None of them appears before all are written."""
    with ExitStack() as together:
        for name, text in texts.items():
            together.enter_context(atomic_path(folder / name)).write_text(text, "utf-8", newline="")
