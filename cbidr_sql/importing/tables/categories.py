"""Words in a column: unknowns, yes and no, sets, and one spelling for each category."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from cbidr_sql.importing.tables.text import fold

MAX_CATEGORIES = 10_000  # rarer texts are kept as they are typed

# fmt: off
UNKNOWN = frozenset({
    "", "?", "??", "???", "na", "n/a", "n.a", "nan", "nat", "<na>", "null", "\\n", "unk", "unknown",
    "missing", "not available", "unavailable", "not informed", "not known", "not recorded", "not reported",
    "not provided", "no data", "#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!",
})
# fmt: on
DASHES = frozenset({"-", "--", "---"})  # unknown, except beside `+`
NO_QUANTITY = frozenset({"none", "not applicable", "nd", "n.d"})  # answers among words, unknown among numbers

_YES_NO = {"yes": True, "true": True, "no": False, "false": False}
_SHORT_YES_NO = {"y": True, "1": True, "1.0": True, "n": False, "0": False, "0.0": False}
TRUTHS = _YES_NO | _SHORT_YES_NO
SEPARATORS = "|&;,"
_FULL_WIDTH = str.maketrans(SEPARATORS, "\uff5c\uff06\uff1b\uff0c")


def are_truths(keys: set[str]) -> bool:
    """`N` or `1` alone may be anything; beside a word or its opposite it is an answer."""
    if not keys <= TRUTHS.keys():
        return False
    return bool(keys & _YES_NO.keys()) or len({TRUTHS[key] for key in keys}) == 2


def split(text: str, separators: str) -> list[str]:
    parts = re.split(f"[{separators}{separators.translate(_FULL_WIDTH)}]", text) if separators else [text]
    return [part.strip() for part in parts if part.strip()]


def set_separators(texts: Sequence[str]) -> str:
    """The characters that part the members of a set in these distinct texts, if any do."""
    keys = {fold(text) for text in texts}
    return "".join(separator for separator in SEPARATORS if _separates(separator, keys))


def _separates(separator: str, keys: set[str]) -> bool:
    lists = [key for key in keys if len(split(key, separator)) > 1]
    if not lists:
        return False
    if separator == "|":
        return True
    # Prose has spaces around its punctuation (`head & neck`), or single letters (`H&E`).
    if separator != "," and all(re.search(rf"(?<!&)\b\w{{3,}}\)?{separator}\w{{2,}}", key) for key in lists):
        return True
    uses = Counter(part for key in keys for part in set(split(key, separator)))
    members = {part for key in lists for part in split(key, separator)}
    return bool(members & keys) and 2 * sum(uses[part] > 1 for part in members) >= len(members)


class Spellings:
    """Gives each category the spelling that it was first seen in."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._first: dict[str, str] = {}
        for text in known:
            self.unify(text)

    def unify(self, text: str) -> str:
        if len(self._first) < MAX_CATEGORIES:
            return self._first.setdefault(fold(text), text)
        return self._first.get(fold(text), text)
