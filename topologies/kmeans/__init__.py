"""The Faust app for k-means: `faust -A topologies.kmeans worker`."""

from streams.errors import RiparianError
from topologies.kafka.worker import exit_with
from topologies.kmeans.wiring import build_app
from topologies.settings import load_settings

try:
    app = build_app(load_settings())
except RiparianError as error:
    exit_with(error)
