"""From an app's topology to what `faust -A` looks for."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from streams.base.errors import RiparianError


def app_on_demand(package: str) -> Callable[[str], Any]:
    """A package's `__getattr__`. Importing the package then reads no settings, and cannot exit."""

    @cache
    def attribute(name: str) -> Any:
        if name != "app":
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        from topologies.monitoring.page.site import add_page
        from topologies.runtime.faust_app import FaustApp
        from topologies.runtime.worker import exit_with
        from topologies.settings.environment import load_settings

        try:
            settings = load_settings()
            topology = import_module(f"{package}.topology").topology(settings)
            app = FaustApp(topology, settings)
        except RiparianError as error:
            exit_with(error)
        add_page(app.site, app.connection, settings, topology.topics)
        return app

    return attribute
