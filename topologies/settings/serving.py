"""The settings of `riparian serve`."""

import re

from pydantic import BaseModel, SecretStr, field_validator


class ServingSettings(BaseModel):
    serve_token: SecretStr | None = None

    @field_validator("serve_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        """One from a file often ends in a line break."""
        if token is None:
            return None
        if not re.fullmatch(r"[!-~]+", text := token.get_secret_value().strip()):
            raise ValueError("use ASCII letters, digits and punctuation, with no spaces")
        return SecretStr(text)
