"""What the model has to tell its user about the data. Each thing is said once."""

import re
import unicodedata
from typing import Literal, NamedTuple

Subject = Literal["classes", "numbers", "columns", "categories", "spelling"]

_FORMATTED_NUMBER = re.compile(r"-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[$€£¥%]|-?[\d.]+,\d[\d.,]*")


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


class Notice(NamedTuple):
    subject: Subject
    message: str


class Notices:
    def __init__(self) -> None:
        self._said: set[Notice] = set()
        self._unsent: list[Notice] = []
        self._first_spellings: dict[str, dict[str, str]] = {}
        self._groups_with_lookalikes: set[str] = set()

    def add(self, subject: Subject, message: str) -> None:
        if (notice := Notice(subject, message)) not in self._said:
            self._said.add(notice)
            self._unsent.append(notice)

    def check_label(self, name: str) -> None:
        self._check_spelling("labels", name)
        if name == "NA":
            self.add("spelling", 'The label "NA" counts as a class. For no label, leave it empty.')

    def check_column(self, name: str) -> None:
        self._check_spelling("column names", name)

    def check_category(self, column: str, text: str) -> None:
        self._check_spelling(f'texts of column "{column}"', text)
        if len(text) < 40 and _FORMATTED_NUMBER.fullmatch(text):
            self.add(
                "spelling",
                f'Column "{column}" has numbers with a comma, a currency or a percent sign, '
                "which count as categories. Write them plainly, as in 1234.5.",
            )

    def _check_spelling(self, group: str, text: str) -> None:
        """Merging "ok" with "OK" would be a guess, since "a" and "A" may be two classes."""
        first = self._first_spellings.setdefault(group, {}).setdefault(folded(text), text)
        if first != text and group not in self._groups_with_lookalikes:
            self._groups_with_lookalikes.add(group)
            self.add(
                "spelling",
                f'The {group} include both "{first[:60]}" and "{text[:60]}", which count as '
                "different. If they mean the same, spell them alike.",
            )

    def take(self) -> list[Notice]:
        notices, self._unsent = self._unsent, []
        return notices
