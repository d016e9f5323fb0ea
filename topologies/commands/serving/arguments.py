"""The arguments and help of `riparian serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topologies.commands.options import Explain
from topologies.commands.terminal import settings_for_command


def serve(
    model: Annotated[
        Path | None,
        Argument(
            metavar="[MODEL]",
            help="A model file.  [default: the live model that RIPARIAN_MODEL names]",
        ),
    ] = None,
    port: Annotated[
        int, Option(min=0, max=65_535, metavar="N", help="With 0, any free one.")
    ] = 8000,
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS", help="Where to listen. Beyond loopback, set RIPARIAN_SERVE_TOKEN."
        ),
    ] = "127.0.0.1",
    allowed_host: Annotated[
        str | None, Option(metavar="NAME", help="The name that a proxy asks for the server by.")
    ] = None,
    record: Annotated[
        bool,
        Option("--record", help="Also produce each instance, so that its label can meet it."),
    ] = False,
    explain: Explain = None,
) -> None:
    """Answer requests for predictions over HTTP, from a model file or the live model.

    POST /predict takes an instance or a list of them. /openapi.json describes the other routes.
    """
    settings = settings_for_command(explain=explain, start_from=model)
    from topologies.serving.access import Access

    access = Access(host, allowed_host, settings.serve_token)
    from topologies.commands.serving.serve import serve_model

    serve_model(model, settings, access, port, record)
