"""What the model has to tell its user about the data. Each thing is said once."""

import unicodedata
from typing import Literal, NamedTuple

Subject = Literal["classes", "columns", "categories", "spelling"]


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

    def check_spelling(self, group: str, text: str) -> None:
        """Merging "ok" with "OK" would be a guess, since "a" and "A" may be two classes."""
        folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        first = self._first_spellings.setdefault(group, {}).setdefault(folded, text)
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
