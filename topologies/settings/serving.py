"""The settings of `riparian serve`."""

from pydantic import BaseModel, SecretStr


class ServingSettings(BaseModel):
    serve_token: SecretStr | None = None
